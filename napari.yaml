name: napari-photoncraft
display_name: Photoncraft
