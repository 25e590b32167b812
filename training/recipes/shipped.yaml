# The shipped default network, on a CPU. `make weights` prepares the data, runs this and exports it.
network:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  depth_encoding: isotropic
  channels: 48
  dmp_levels: [4]
  dmp_guide_channels: 8
  embedding: 8
  matting: true
  token_share: 0.655 # 283 of 432, which with the class and register tokens makes 288
# One view of each frame, so that the frozen encoder runs once a frame.
train:
  scenes: {path: scenes, views: 1}
  objects: {path: objects, has_depth: false, views: 1, repeat: 0.6}
  people: {path: people, has_depth: false, views: 1, repeat: 1.5}
  scenery: {path: scenery, has_depth: false, views: 1}
  osd: {path: osd_learn, labels_need_depth: true, views: 4, repeat: 8}
validation: {scenes: {path: validation}}
token_cache: tokens
compile: true
sizes: [[384, 288]]
epochs: 5
optimiser: {name: nmuon, learning_rate: 0.004, batch_size: 8}
augmentation:
  smallest_crop: 0.7
  quarter_turns: 0.1
  shift_depth: 0.3
  smear_depth: 0.1
  sparse_depth: 0.06
  imagine_depth: 0.6
  erase_thin_depth: 0.25
  small_object_weight: 3
  never_weight: 4
loss: {boundary: 0.5}
averaging: {last_fraction: 0.25}
calibrate: true

export:
  sizes: {default: [384, 288]}
  terms: >-
    The frozen encoder is DINOv2 with registers (Oquab et al.; Darcet et al.), copyright Meta,
    Apache-2.0, rounded to 8 bits. The rest was trained in part on DUTS-TR (Wang et al.), whose
    annotations are for research use; on OSD (Richtsfeld et al.); and on scenes rendered with
    ambientCG's CC0 textures, Google's Scanned Objects (CC BY 4.0), robots' published meshes,
    Anny's bodies, and photographs from the Houses dataset (Ahmed and Moustafa), which states no
    licence.
