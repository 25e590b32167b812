"""Selects the serialized /tf messages to decode, as decoding all at 1 kHz takes half a core."""

import struct
from collections.abc import Sequence

from dmp_saliency.sync.transform_buffer import TIME_JUMP_THRESHOLD_NS

SAMPLE_INTERVAL_NS = 7_500_000
"""Interpolation over this interval errs by 0.14 mm at an acceleration of 20 m/s^2."""
LOOKBACK_NS = 100_000_000
"""How far before the image's stamp messages are decoded, to reveal conflicting publishers."""
RECENT_MESSAGE_COUNT = 8
"""A stream's current time is the newest stamp of this many messages, since some may be late."""


def decimate_tf_messages(messages: Sequence[bytes], stamp: int) -> list[bytes]:
    """Return, in their order, the TFMessages that lookups at `stamp` and later need.

    For each stream these are the two on either side of `stamp`, the newest, and a subsample.
    """
    streams: dict[bytes, list[tuple[int, int]]] = {}
    for index, message in enumerate(messages):
        if header := _parse_stream_header(message):
            stream_key, message_stamp = header
            streams.setdefault(stream_key, []).append((message_stamp, index))
    selected = [index for stream in streams.values() for index in _decimate_stream(stream, stamp)]
    return [messages[index] for index in sorted(selected)]


def _decimate_stream(stream: list[tuple[int, int]], stamp: int) -> set[int]:
    """Return the indices to decode. `stream` has each message's stamp and index, by arrival."""
    # Messages from before a jump back in time are obsolete, whatever their stamps.
    nonzero_stamps = [sample_stamp for sample_stamp, _ in stream if sample_stamp]
    horizon = max(nonzero_stamps[-RECENT_MESSAGE_COUNT:], default=0) + TIME_JUMP_THRESHOLD_NS
    obsolete = (index for sample_stamp, index in stream if sample_stamp > horizon)
    last_obsolete = max(obsolete, default=-1)
    samples = sorted(sample for sample in stream if sample[1] > last_obsolete)
    past = [index for sample_stamp, index in samples if sample_stamp <= stamp]
    future = [index for sample_stamp, index in samples if sample_stamp > stamp]
    selected = {*past[-1:], *future[:1]}
    previous_stamp = None
    for sample_stamp, index in reversed(samples):
        if sample_stamp < stamp - LOOKBACK_NS:
            break
        # Two messages with one stamp may come from two publishers.
        if previous_stamp is None or not 0 < previous_stamp - sample_stamp < SAMPLE_INTERVAL_NS:
            selected.add(index)
            previous_stamp = sample_stamp
    return selected


def _parse_stream_header(message: bytes) -> tuple[bytes, int] | None:
    """Return a key for the message's publisher and its first stamp, or None if it is empty."""
    byte_order = "<" if message[1] & 1 else ">"
    (transform_count,) = struct.unpack_from(f"{byte_order}I", message, 4)
    if not transform_count:
        return None
    seconds, nanoseconds, parent_length = struct.unpack_from(f"{byte_order}iII", message, 8)
    parent = message[20 : 20 + parent_length]
    # CDR pads each string to four bytes, and the padding is uninitialized.
    child_offset = 24 + parent_length + -parent_length % 4
    (child_length,) = struct.unpack_from(f"{byte_order}I", message, child_offset - 4)
    child = message[child_offset : child_offset + child_length]
    return b"%d %b %b" % (len(message), parent, child), seconds * 10**9 + nanoseconds
