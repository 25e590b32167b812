# orbbec_camera, with or without depth_registration:=true.
/**:
  ros__parameters:
    color_topic: /camera/color/image_raw
    depth_topic: /camera/depth/image_raw
