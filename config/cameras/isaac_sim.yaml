# Isaac Sim's ROS 2 camera helpers, with their default names.
/**:
  ros__parameters:
    color_topic: /rgb
    depth_topic: /depth
