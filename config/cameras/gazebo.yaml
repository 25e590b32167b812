# An rgbd_camera sensor with the topic rgbd_camera and an optical frame_id, through ros_gz_bridge.
/**:
  ros__parameters:
    color_topic: /rgbd_camera/image
    depth_topic: /rgbd_camera/depth_image
