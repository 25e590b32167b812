# The default network with the instance head and a trained ViT, from rendered scenes and OSD only.
# It needs a GPU. It has not been run in full, so its rates and epochs are untuned.
network:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  depth_encoding: isotropic
  channels: 48
  dmp_levels: [4]
  dmp_guide_channels: 8
  embedding: 8
  proposal_count: 64
  matting: true
  token_share: 0.655 # 283 of 432, which with the class and register tokens makes 288
train:
  scenes: {path: scenes, views: 0}
  osd: {path: osd_learn, labels_need_depth: true, views: 0, repeat: 10}
sizes: [[384, 288]]
optimiser: {name: nmuon, batch_size: 40}
augmentation:
  smallest_crop: 0.65
  quarter_turns: 0.2
  drop_depth: 0.08
  shift_depth: 0.3
  smear_depth: 0.1
  sparse_depth: 0.06
  imagine_depth: 0.6
  erase_thin_depth: 0.25
  wrong_plane: 0.12
  small_object_weight: 3
  never_weight: 3
loss: {boundary: 0.3, embedding: 0.5, mirror: 0.2}
averaging: {last_fraction: 0.25}

# The ViT is frozen until the other layers are trained, so that their noise does not distort it.
stages:
  - {epochs: 4, optimiser.learning_rate: 0.006}
  - epochs: 6
    seed: 1
    optimiser.learning_rate: 0.003
    optimiser.vit_learning_rate: 4.0e-5
    validation: {scenes: {path: validation}}
    calibrate: true

export:
  sizes: {default: [384, 288]}
  terms: >-
    The encoder started from DINOv2 with registers (Oquab et al.; Darcet et al.), copyright Meta,
    Apache-2.0. Trained on OSD (Richtsfeld et al.) and on scenes rendered with Google's Scanned
    Objects (CC BY 4.0), Poly Haven's and ambientCG's CC0 assets, robots' published meshes and
    Anny's bodies.
