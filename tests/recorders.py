"""Writing frames as acquisition programs do. Each recorder yields how many frames are whole.

`python recorders.py RECORDER FRAMES.npy FOLDER` takes one step for each line that it is sent.
"""

import io
import json
import os
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import tifffile


def appended(folder, frames):
    """The file is opened and closed for each frame."""
    for count, frame in enumerate(frames, 1):
        tifffile.imwrite(folder / "cell.tif", frame, append=True)
        yield count


def kept_open(folder, frames, name="cell.tif", contiguous=True, metadata=None, **options):
    with tifffile.TiffWriter(folder / name, **options) as tiff:
        for count, frame in enumerate(frames, 1):
            tiff.write(frame, contiguous=contiguous, metadata=metadata)
            tiff.filehandle.flush()
            yield count


def contiguous(folder, frames):
    """Only the first page is listed until the file is closed."""
    return kept_open(folder, frames, metadata={})


def contiguous_imagej(folder, frames):
    return kept_open(folder, frames, metadata={}, imagej=True)


def ome_described_last(folder, frames):
    """As Bio-Formats does: the first page gets the whole description at the end."""
    path = folder / "cell.ome.tif"
    with tifffile.TiffWriter(path, ome=False) as tiff:
        for count, frame in enumerate(frames, 1):
            tiff.write(frame, description="pending" if count == 1 else None, metadata=None)
            tiff.filehandle.flush()
            yield count
    xml = tifffile.OmeXml()
    xml.addimage(frames.dtype, frames.shape, (len(frames), 1, 1, *frames.shape[1:], 1), axes="TYX")
    tifffile.tiffcomment(path, xml.tostring())


def encoded(frames, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, frames, **options)
    return content.getvalue()


def header_first(folder, frames):
    """As ImageJ does, and any copy. It stops in the middle of a frame."""
    content = encoded(frames, imagej=True, metadata={"axes": "TYX"})
    start = content.index(frames[0].tobytes()) + frames[0].nbytes // 2
    with (folder / "cell.tif").open("wb", buffering=0) as file:
        for count in range(len(frames)):
            file.write(content[file.tell() : start + count * frames[0].nbytes])
            yield count
        file.write(content[file.tell() :])


def preallocated(folder, frames):
    """Through a memory map, which on Windows leaves the file's time as it was."""
    path = folder / "cell.tif"
    room = tifffile.memmap(
        path, shape=frames.shape, dtype=frames.dtype, imagej=True, metadata={"axes": "TYX"}
    )
    for count, frame in enumerate(frames, 1):
        room[count - 1] = frame
        os.utime(path, (0, 0))
        yield count


def renamed(folder, frames):
    yield from kept_open(folder, frames, "cell_tmp.tif", contiguous=False)
    (folder / "cell_tmp.tif").rename(folder / "cell.tif")


def numbered(folder, frames, pattern="img_{:04}.tif"):
    """The next file is always half written."""
    (folder / "cell").mkdir()
    for count, frame in enumerate(frames):
        content = encoded(frame)
        with (folder / "cell" / pattern.format(count)).open("wb", buffering=0) as file:
            file.write(content[: len(content) // 2])
            yield count
            file.write(content[len(content) // 2 :])


def numbered_by_time(folder, frames):
    return numbered(folder, frames, "cell_t{}.tif")


def micro_manager(folder, frames):
    """A stack file is set to its full size, and each page points to where the next will be."""
    summary = json.dumps({"MicroManagerVersion": "2.0", "Frames": len(frames)}).encode().ljust(128)
    index = 40 + len(summary)
    page = index + 8 + 20 * len(frames)
    rows, columns = frames.shape[1:]
    (folder / "run_1").mkdir()
    with (folder / "run_1" / "run_1_MMStack_Pos0.ome.tif").open("wb", buffering=0) as file:
        file.truncate(2 * frames.nbytes + 2**16)
        header = (page, 54773648, index, 0, 0, 0, 0, 2355492, len(summary))
        file.write(b"II*\0" + struct.pack("<9I", *header) + summary)
        file.write(struct.pack("<II", 3453623, len(frames)))
        for time, frame in enumerate(frames):
            note = json.dumps({"FrameIndex": time}).encode().ljust(64)
            pixels = page + 2 + 10 * 12 + 4
            following = pixels + frame.nbytes + len(note)
            shorts = {256: columns, 257: rows, 258: 16, 259: 1, 262: 1, 277: 1, 278: rows}
            tags = [(code, 3, 1, value) for code, value in shorts.items()]
            tags += [(273, 4, 1, pixels), (279, 4, 1, frame.nbytes)]
            tags += [(51123, 2, len(note), pixels + frame.nbytes)]
            file.seek(index + 8 + 20 * time)
            file.write(struct.pack("<5I", 0, 0, time, 0, page))
            file.seek(page)
            file.write(struct.pack("<H", len(tags)))
            file.write(b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags)))
            file.write(struct.pack("<I", following) + frame.tobytes() + note)
            page = following
            yield time + 1
        file.seek(pixels - 4)
        file.write(bytes(4))
        file.truncate(page)


def micro_manager_images(folder, frames):
    position = folder / "run_1" / "Default"
    position.mkdir(parents=True)
    summary = {"Frames": len(frames), "Channels": 1, "Positions": 1}
    (position / "metadata.txt").write_text('{"Summary": ' + json.dumps(summary) + ",")
    for time, frame in enumerate(frames):
        tifffile.imwrite(position / f"img_channel000_position000_time{time:09}_z000.tif", frame)
        yield time + 1


def scanimage(folder, frames, frames_in_file=10):
    """A new file is begun every so many frames."""
    settings = "SI.hChannels.channelSave = 1\nSI.hRoiManager.scanFrameRate = 30\n"
    for number, start in enumerate(range(0, len(frames), frames_in_file), 1):
        with tifffile.TiffWriter(folder / f"cell_00001_{number:05}.tif", bigtiff=True) as tiff:
            for count, frame in enumerate(frames[start : start + frames_in_file], start + 1):
                counters = f"frameNumbers = {count}\nacquisitionNumbers = 1\n"
                tiff.write(frame, software=settings, description=counters, metadata=None)
                tiff.filehandle.flush()
                yield count


def hdf5(folder, frames):
    """The file is opened for each frame, which fails if a reader has locked it."""
    with h5py.File(folder / "cell.h5", "w") as file:
        shape = frames.shape[1:]
        file.create_dataset("data", (0, *shape), "u2", maxshape=(None, *shape), chunks=(1, *shape))
    for count, frame in enumerate(frames, 1):
        with h5py.File(folder / "cell.h5", "a") as file:
            file["data"].resize(count, 0)
            file["data"][-1] = frame
        yield count


def zarr_store(folder, frames):
    import zarr

    shape = frames.shape
    room = zarr.create_array(folder / "cell.zarr", shape=shape, dtype="u2", chunks=(1, *shape[1:]))
    for count, frame in enumerate(frames, 1):
        room[count - 1] = frame
        yield count


RECORDERS = [
    appended,
    contiguous,
    contiguous_imagej,
    ome_described_last,
    header_first,
    preallocated,
    renamed,
    numbered,
    numbered_by_time,
    micro_manager,
    micro_manager_images,
    scanimage,
    hdf5,
    zarr_store,
]

if __name__ == "__main__":
    name, frames_file, into = sys.argv[1:]
    for whole in globals()[name](Path(into), np.load(frames_file)):
        print(whole, flush=True)
        sys.stdin.readline()
