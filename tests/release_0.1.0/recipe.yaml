start_from: random
network: {backbone: test_efficientnet, first_level: 4, channels: 8, dmp_channels: 4, dmp_levels: [5], subpixel: 4}
train: {a: {path: frames}}
sizes: [[64, 64]]
epochs: 2
precision: 32-true
optimiser: {batch_size: 3}
export: {sizes: {default: [64, 64]}}
