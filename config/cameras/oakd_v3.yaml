# depthai_ros_driver from version 3, with i_aligned left on. Its root frame is oak_parent_frame.
/**:
  ros__parameters:
    color_topic: /oak/rgb/image_raw
    depth_topic: /oak/stereo/image_raw
