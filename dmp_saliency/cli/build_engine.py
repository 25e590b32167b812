"""dmp-saliency build-engine."""

import platform
from contextlib import closing

import numpy as np
import typer

from dmp_saliency.benchmark.scene import create_box_grid_frame
from dmp_saliency.benchmark.tasks import create_network_tasks
from dmp_saliency.benchmark.timing import time_interleaved
from dmp_saliency.cli import options
from dmp_saliency.inference.backends.tensorrt.cache import get_cache_directory
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.inference.reference_check import ERROR_LIMITS

ROUND_COUNT = 20


def build_engine(
    context: typer.Context,
    params_file: options.ParamsFile = None,
    model: options.Model = None,
    size: options.Size = None,
) -> None:
    """Build, verify and time the TensorRT engine, and print a block to paste into a bug report."""
    settings = options.load_settings(context)
    print(f"System     {platform.platform()}, Python {platform.python_version()}")
    print(f"Model      {settings.model or 'shipped'} ({settings.size})")
    with closing(Predictor(settings.model, "tensorrt", settings.size)) as predictor:
        network = predictor.network
        reference = predictor.model.load_reference(predictor.input_size, for_gpu=True)
        error, limit = network.measure_error(reference), ERROR_LIMITS[network.precision]
        print(f"Reference  {error:.4f} logits RMS error; the limit is {limit}")
        tasks = create_network_tasks(predictor, create_box_grid_frame(640, 480, 10))
        for title, durations in time_interleaved(tasks, range(ROUND_COUNT)).items():
            median, p95 = np.percentile(durations, (50, 95))
            print(f"Time       {median:.2f} ms median, {p95:.2f} ms p95: {title}")
    print(f"Ready: {predictor.backend}, cached in {get_cache_directory()}")
