# depthai_ros_driver 2, with i_align_depth left on. Its root frame is oak-d-base-frame.
/**:
  ros__parameters:
    color_topic: /oak/rgb/image_raw
    depth_topic: /oak/stereo/image_raw
