# zed_wrapper up to 5.0. On a calibrated robot, start it with publish_tf:=false.
/**:
  ros__parameters:
    color_topic: /zed/zed_node/rgb/image_rect_color
    depth_topic: /zed/zed_node/depth/depth_registered
