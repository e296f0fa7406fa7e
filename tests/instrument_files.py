"""Small files, laid out as each instrument's own description of its format says."""

import json
import struct

import numpy as np
import tifffile

OME = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
SIDE = 8


def numbered(*shape):
    """Planes that each hold their own number, from 1."""
    numbers = np.arange(1, np.prod(shape) + 1, dtype="u2").reshape(*shape, 1, 1)
    return numbers * np.ones((SIDE, SIDE), "u2")


def save_pages(path, pages, **options):
    """A page after its own header, as acquisition programs write them. Options may be functions."""
    with tifffile.TiffWriter(path, bigtiff=options.pop("bigtiff", False)) as tiff:
        for index, page in enumerate(pages):
            own = {
                key: value(index) if callable(value) else value for key, value in options.items()
            }
            tiff.write(page, metadata=None, **own)
    return path


def ome_image(sizes, blocks, order="XYCZT"):
    planned = " ".join(f'Size{letter}="{sizes.get(letter, 1)}"' for letter in "TZC")
    channels = "".join(f'<Channel Name="Ch{c + 1}"/>' for c in range(min(sizes.get("C", 1), 9)))
    return (
        f'<Image><Pixels DimensionOrder="{order}" Type="uint16" SizeX="{SIDE}" SizeY="{SIDE}" '
        f'{planned} PhysicalSizeX="0.3" PhysicalSizeY="0.3">{channels}{blocks}</Pixels></Image>'
    )


def ome_block(name, **first):
    place = " ".join(f'First{letter}="{index}"' for letter, index in first.items())
    uuid = f'<UUID FileName="{name}">urn:{name}</UUID>'
    return f'<TiffData IFD="0" PlaneCount="1" {place}>{uuid}</TiffData>'


def save_ome_set(folder, planes, images, kept_in="first"):
    """`planes` by file name. The XML is kept in the "first" file, in "every" one or "apart"."""
    folder.mkdir(exist_ok=True)
    master = "set.companion.ome" if kept_in == "apart" else next(iter(planes))
    if kept_in == "apart":
        (folder / master).write_text(f"{OME}>{images}</OME>", "utf-8")
    for name, plane in planes.items():
        is_whole = name == master or kept_in == "every"
        inside = images if is_whole else f'<BinaryOnly MetadataFile="{master}"/>'
        xml = f'{OME} UUID="urn:{name}">{inside}</OME>'
        save_pages(folder / name, [plane], description=xml, resolution=(101, 101), resolutionunit=3)
    return [folder / name for name in planes]


def save_time_series(folder, raw, kept_in="first"):
    """A TCYX array as Prairie View names and describes its planes."""
    names = {
        (t, c): f"TSeries-001_Cycle00001_Ch{c + 1}_{t + 1:06}.ome.tif"
        for t, c in np.ndindex(raw.shape[:2])
    }
    blocks = "".join(ome_block(name, T=t, C=c) for (t, c), name in names.items())
    image = ome_image({"T": len(raw), "C": raw.shape[1]}, blocks)
    return save_ome_set(folder, {name: raw[at] for at, name in names.items()}, image, kept_in)


def save_scanimage(path, pages, settings, first_frame=1, channels=1):
    """From 2016 on: the settings in each page's Software tag, and counters in its description."""
    averaged = settings.get("hScan2D.logAverageFactor", 1)

    def counters(page):
        frame = (first_frame + page // channels) * averaged
        return (
            f"frameNumbers = {frame}\nacquisitionNumbers = 1\nframeTimestamps_sec = {frame / 4}\n"
        )

    saved = ";".join(str(channel + 1) for channel in range(channels))
    usual = {"hChannels.channelSave": f"[{saved}]", "hRoiManager.scanFrameRate": 30}
    text = "".join(f"SI.{key} = {value}\n" for key, value in (usual | settings).items())
    pages = pages.reshape(-1, SIDE, SIDE)
    return save_pages(path, pages, bigtiff=True, software=text, description=counters)


def micro_manager_tag(**values):
    return [(51123, "s", 0, json.dumps(values), False)]


def save_micro_manager(path, images, summary, indexed=True):
    """A stack file, or NDTiff if the summary has no version. `images` are (place, plane, tag).

    Its own header stands between the TIFF's and the first page, so pages are laid out by hand.
    Returns the offset of each image's pixels.
    """
    text = json.dumps(summary).encode()
    is_stack = "MicroManagerVersion" in summary
    start = 40 if is_stack else 28
    content = bytearray(start) + text + bytes(len(text) % 2)
    first = len(content)
    index = b""
    offsets = []
    for count, (place, plane, tag) in enumerate(images, 1):
        note = json.dumps(tag).encode().ljust(128)
        pixels = len(content) + 2 + 10 * 12 + 4
        shorts = {256: SIDE, 257: SIDE, 258: 16, 259: 1, 262: 1, 277: 1, 278: SIDE}
        tags = [(code, 3, 1, value) for code, value in shorts.items()]
        tags += [(273, 4, 1, pixels), (279, 4, 1, plane.nbytes)]
        tags += [(51123, 2, len(note), pixels + plane.nbytes)]
        following = 0 if count == len(images) else pixels + plane.nbytes + len(note)
        index += struct.pack("<5I", *place, len(content)) if is_stack else b""
        content += struct.pack("<H", len(tags))
        content += b"".join(struct.pack("<HHII", *entry) for entry in sorted(tags))
        content += struct.pack("<I", following) + plane.tobytes() + note
        offsets.append(pixels)
    fields = (483729, 3, 3)
    if is_stack:
        fields = (54773648, len(content) if indexed else 0, 0, 0, 0, 0)
        content += struct.pack("<II", 3453623, len(images)) + index
    content[:start] = b"II*\0" + struct.pack(
        f"<{start // 4 - 1}I", first, *fields, 2355492, len(text)
    )
    path.write_bytes(content)
    return offsets


def ndtiff_entry(coordinates, name, offset):
    parts = (json.dumps(coordinates).encode(), name.encode())
    named = b"".join(struct.pack("<I", len(part)) + part for part in parts)
    return named + struct.pack("<IiiiiIii", offset, SIDE, SIDE, 1, 0, 0, 0, 0)
