# DMP-Net as published (arXiv 2206.09552). docs/paper.md has the other backbones and the ablations.
network:
  backbone: densenet161
  depth_encoding: minmax
  first_level: 1
  dilate_last_stage: true
  side_paths: true
  channels: 64
  fcc_kernel: 3
  batch_norm: false
  dmp_levels: [4, 5]
  dmp_channels: 256
  walk_reach: null
  fuse_dmp_levels: false
  boundary: false
  subpixel: 1

# Look at one depth map of each set: its polarity differs from mirror to mirror.
train:
  NJU2K: {path: train/NJU2K, near: bright}
  NLPR: {path: train/NLPR, near: dark}
  DUT: {path: train/DUT, near: dark}
test:
  NJU2K: {path: test/NJU2K, near: bright}
  NLPR: {path: test/NLPR, near: dark}
  DUT: {path: test/DUT, near: dark}
  RGBD135: {path: test/RGBD135, near: dark}
  SIP: {path: test/SIP, near: dark}
  STERE: {path: test/STERE, near: dark}

sizes: [[320, 320]]
epochs: 45
augmentation: {smallest_crop: 0.85, rotation_degrees: 0, color_jitter: 0, drop_depth: 0}
optimiser:
  name: adam
  learning_rate: 5.0e-5
  # The paper's 5e-4 acts on a loss that is summed over 320 x 320 pixels; ours is a mean.
  weight_decay: 4.9e-9
  schedule: constant
  batch_size: 1
  accumulate: 10
  gradient_clip: null
  freeze_batch_norm: true
loss: {coarse: 1, iou: 0, boundary: 0}
precision: 32-true
export:
  sizes: {default: [320, 320]}
