name: napari-photoncraft
display_name: Photoncraft
categories: [Image Processing, IO]
contributions:
  commands:
    - id: napari-photoncraft.denoise
      title: Denoise
      python_name: photoncraft.gui.docks.denoise.dock:DenoiseDock
    - id: napari-photoncraft.retrain
      title: Retrain
      python_name: photoncraft.gui.docks.retrain.dock:RetrainDock
    - id: napari-photoncraft.check
      title: Check
      python_name: photoncraft.gui.docks.check.dock:CheckDock
    - id: napari-photoncraft.read
      title: Open with axes and calibration
      python_name: photoncraft.gui.napari_io:get_reader
    - id: napari-photoncraft.write
      title: Save with axes and calibration
      python_name: photoncraft.gui.napari_io:write_image
    - id: napari-photoncraft.write_channels
      title: Save as the channels of one file
      python_name: photoncraft.gui.napari_io:write_channels
    - id: napari-photoncraft.dim_cells
      title: Dim cells (simulated)
      python_name: photoncraft.gui.napari_io:dim_cells
    - id: napari-photoncraft.smeared_scan
      title: Smeared scan (simulated)
      python_name: photoncraft.gui.napari_io:smeared_scan
    - id: napari-photoncraft.shaking_cells
      title: Shaking cells, two channels (simulated)
      python_name: photoncraft.gui.napari_io:shaking_cells
  widgets:
    - command: napari-photoncraft.denoise
      display_name: Denoise
      tabify: true
    - command: napari-photoncraft.retrain
      display_name: Retrain
      tabify: true
    - command: napari-photoncraft.check
      display_name: Check
      tabify: true
  menus:
    napari/layers/filter:
      - command: napari-photoncraft.denoise
  readers:
    - command: napari-photoncraft.read
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf8", "*.lsm", "*.stk", "*.nd", "*.nd2", "*.czi", "*.lif",
         "*.zarr", "*.h5", "*.hdf5", "*.mp4", "*.avi"]
  writers:
    - command: napari-photoncraft.write
      display_name: Calibrated image
      layer_types: [image]
      filename_extensions: [.tif, .tiff, .ome.tif, .ome.tiff, .zarr, .ome.zarr, .h5, .hdf5, .mp4, .avi]
    - command: napari-photoncraft.write_channels
      display_name: Channels in one file
      layer_types: ["image{2,8}"]
      filename_extensions: [.tif, .tiff, .ome.tif, .ome.tiff, .zarr, .ome.zarr, .h5, .hdf5, .mp4, .avi]
  sample_data:
    - command: napari-photoncraft.dim_cells
      key: dim_cells
      display_name: Dim cells (simulated)
    - command: napari-photoncraft.smeared_scan
      key: smeared_scan
      display_name: Smeared scan (simulated)
    - command: napari-photoncraft.shaking_cells
      key: shaking_cells
      display_name: Shaking cells, two channels (simulated)
