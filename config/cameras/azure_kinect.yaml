# azure_kinect_ros_driver. The names are relative, so they follow the namespace.
/**:
  ros__parameters:
    color_topic: rgb/image_raw
    depth_topic: depth_to_rgb/image_raw
