rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 299999997
  files:
  - duration:
      nanoseconds: 299999997
    message_count: 30
    path: bag.mcap
    starting_time:
      nanoseconds_since_epoch: 1700000000000000000
  message_count: 30
  relative_file_paths:
  - bag.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700000000000000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 10
    topic_metadata:
      name: /camera/camera/color/camera_info
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CameraInfo
      type_description_hash: 
        RIHS01_b3dfd68ff46c9d56c80fd3bd4ed22c7a4ddce8c8348f2f59c299e73118e7e275
  - message_count: 10
    topic_metadata:
      name: /camera/camera/color/image_raw/compressed
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  - message_count: 10
    topic_metadata:
      name: /camera/camera/aligned_depth_to_color/image_raw/compressedDepth
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  version: 8
