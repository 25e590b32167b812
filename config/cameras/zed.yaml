# zed_wrapper from 5.1. On a calibrated robot, start it with publish_tf:=false.
/**:
  ros__parameters:
    color_topic: /zed/zed_node/rgb/color/rect/image
    depth_topic: /zed/zed_node/depth/depth_registered
