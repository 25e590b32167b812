# The mobile network of `size:=fast`, on the same data as shipped.yaml.
network: {depth_encoding: isotropic}
train:
  scenes: {path: scenes, views: 1, repeat: 0.5}
  objects: {path: objects, has_depth: false, views: 1, repeat: 0.6}
  people: {path: people, has_depth: false, views: 1}
  scenery: {path: scenery, has_depth: false, views: 1, repeat: 0.6}
  osd: {path: osd_learn, labels_need_depth: true, views: 4, repeat: 8}
optimiser: {name: nmuon, learning_rate: 0.005, batch_size: 12}
# The crops and rotations are shipped.yaml's, so that the teacher finds its tokens in the cache.
augmentation:
  smallest_crop: 0.7
  quarter_turns: 0.1
  shift_depth: 0.25
  smear_depth: 0.1
  sparse_depth: 0.06
  imagine_depth: 0.6
  erase_thin_depth: 0.25
  small_object_weight: 3
  never_weight: 3
loss: {boundary: 0.5}
teacher: shipped
token_cache: tokens

stages:
  - {sizes: [[192, 144], [256, 192]], epochs: 16, loss.teacher: 0, optimiser.learning_rate: 0.008}
  - sizes: [[384, 288]]
    epochs: 3
    seed: 1
    averaging: {last_fraction: 0.25}
    validation: {scenes: {path: validation}}
    calibrate: true

export:
  sizes: {default: [192, 144]}
  terms: >-
    Trained in part on DUTS-TR (Wang et al.), whose annotations are for research use; on OSD
    (Richtsfeld et al.); and on scenes rendered with ambientCG's CC0 textures, Google's Scanned
    Objects (CC BY 4.0), robots' published meshes, Anny's bodies, and photographs from the Houses
    dataset (Ahmed and Moustafa), which states no licence. The backbone started from timm's
    ImageNet weights, and the default model was its teacher.
