# Adapts the shipped model to your cell. Two settings limit what it forgets elsewhere: on the
# rendered scenes it must reproduce its initial output, and the result is averaged with its start.
start_from: shipped
train:
  cell: {path: cell, repeat: 20}
  scenes: {path: scenes, repeat: 0.4, views: 1, replay: true}
sizes: [[384, 288]]
epochs: 5
max_minutes: 9
augmentation: {small_object_weight: 3, never_weight: 4}
optimiser: {name: nmuon, learning_rate: 0.002, batch_size: 8, freeze_batch_norm: true}
averaging: {initial_weight: 0.4}
