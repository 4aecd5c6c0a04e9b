"""The second pass: decode a video, paint outlines into its frames, and encode it again."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition
from av.video.frame import PictureType

from clpd.common.arrays import Array, Quads
from clpd.errors import VideoError
from clpd.redaction.fills import FLAT_GREY, Style, paint_outlines
from clpd.scheduling.cores import count_usable_cores
from clpd.video.decoding import Frame, VideoDecoder, open_video_file

CONTAINER_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
# The audio codecs that common players accept in each container. Matroska takes most others.
_MP4_AUDIO = {"aac", "mp3", "ac3", "eac3", "opus", "flac", "alac"}
_MOV_AUDIO = {
    *("aac", "mp3", "ac3", "eac3", "alac", "pcm_alaw", "pcm_mulaw", "pcm_u8"),
    *("pcm_s16le", "pcm_s16be", "pcm_s24le"),
}
# Few players decode H.264 above 8 bits. "a53cc" would copy closed captions into the frames.
_H264_OPTIONS = {"crf": "20", "preset": "medium", "a53cc": "0"}
_HEVC_OPTIONS = {"crf": "22", "preset": "fast", "a53cc": "0", "x265-params": "log-level=none"}
_COLOUR_ATTRIBUTES = "color_range", "colorspace", "color_primaries", "color_trc"
_NEUTRAL_CHROMA = 128


def select_suffix(source: Path) -> str:
    """Return the suffix of `source` or else ".mp4", unless its audio needs another container."""
    with open_video_file(source) as decoder:
        streams = decoder.container.streams.audio
        codecs = {stream.cctx.codec.canonical_name if stream.cctx else "" for stream in streams}
    suffix = source.suffix.lower() if source.suffix.lower() in CONTAINER_FORMATS else ".mp4"
    if codecs <= (_MOV_AUDIO if suffix == ".mov" else _MP4_AUDIO):
        return suffix
    return ".mov" if codecs <= _MOV_AUDIO else ".mkv"


def transcode_video(
    source: Path,
    output: Path,
    container_format: str,
    outlines: Iterator[list[Quads]],
    style: Style = "flat",
    on_frame: Callable[[Frame], None] = lambda frame: None,
    core_count: int | None = None,
    on_warning: Callable[[str], None] = lambda message: None,
) -> int:
    """Write the main video stream, painted, and a copy of each audio stream. Drop all else.

    Args:
        container_format: FFmpeg's name, a value of `CONTAINER_FORMATS`.
        outlines: For each frame, the (4, 2) outlines to fill, in pixels of the upright frame.
        core_count: For decoding and encoding. Default: the usable cores.
        on_warning: Called with a message for each part of the footage that the copy lacks.

    Returns:
        The number of frames.
    """
    with open_video_file(source) as decoder:
        if not (first_frame := next(iter(decoder), None)):
            raise VideoError(f"{source} has no frame that can be decoded.")
    # Without "bitexact", Matroska gets random identifiers, and a repeated run another file.
    options = {"fflags": "+bitexact"}
    if container_format != "matroska":
        options["movflags"] = "+faststart"
    core_count = core_count or count_usable_cores()
    try:
        with (
            open_video_file(source, core_count) as decoder,
            av.open(f"file:{output}", "w", container_format, container_options=options) as muxer,
        ):
            encoder = _Encoder(muxer, decoder.stream, first_frame, style, core_count)
            try:
                audio_streams = {
                    stream.index: muxer.add_stream_from_template(stream)
                    for stream in decoder.container.streams.audio
                }
            except ValueError as error:
                raise VideoError(
                    f"Cannot copy the audio of {source}: {error}. Convert it to AAC, or remove it."
                ) from error

            def encode_frames(frames: list[Frame]) -> None:
                for frame in frames:
                    encoder.encode(frame, next(outlines))
                    on_frame(frame)

            for packet in decoder.read_packets():
                if packet.stream_index == decoder.stream.index:
                    encode_frames(decoder.decode(packet))
                elif packet.stream_index in audio_streams:
                    packet.stream = audio_streams[packet.stream_index]
                    muxer.mux(packet)
            encode_frames(decoder.flush())
            encoder.flush()
            for message in _describe_losses(decoder):
                on_warning(message)
    except av.FFmpegError as error:
        raise VideoError(f"Cannot write the copy of {source}: {error.strerror}.") from error
    return encoder.frame_count


def _describe_losses(decoder: VideoDecoder) -> Iterator[str]:
    if decoder.damaged_packet_count:
        yield f"Damaged packets: {decoder.damaged_packet_count}. Their frames may be missing."
    for stream in decoder.container.streams.video:
        # A dashcam may store its rear camera as a second stream. Cover art is not footage.
        if (
            stream.index != decoder.stream.index
            and not stream.disposition & Disposition.attached_pic
        ):
            yield f"Only video stream {decoder.stream.index} is copied, not stream {stream.index}."


class _Encoder:
    """Paints frames in their own YUV planes, which preserves bit depth and colour space."""

    def __init__(
        self,
        muxer: OutputContainer,
        source: av.VideoStream,
        first_frame: Frame,
        style: Style,
        core_count: int,
    ) -> None:
        frame = first_frame.av_frame
        self._muxer, self._style, self.frame_count = muxer, style, 0
        self._size_wh, self._rotation = (frame.width, frame.height), first_frame.rotation
        self._time_base, self._start_pts = source.time_base, source.start_time or 0
        self._last_pts = self._start_pts - 1
        source_depth = max(component.bits for component in frame.format.components)
        self._depth = 8 if source_depth <= 8 else 10 if source_depth <= 10 else 12
        self._format = "yuv420p" if self._depth == 8 else f"yuv420p{self._depth}le"
        options: dict[str, Any] = dict(_H264_OPTIONS if self._depth == 8 else _HEVC_OPTIONS)
        codec_name = "libx264" if self._depth == 8 else "libx265"
        stream = muxer.add_stream(codec_name, source.guessed_rate or 25, options)
        assert isinstance(stream, av.VideoStream)
        self._stream, codec, converted = stream, stream.cctx, self._convert(frame)
        codec.width, codec.height, codec.pix_fmt = converted.width, converted.height, self._format
        codec.time_base = stream.time_base = source.time_base
        codec.thread_type, codec.thread_count = "FRAME", core_count * 3 // 2
        if source.sample_aspect_ratio:
            codec.sample_aspect_ratio = source.sample_aspect_ratio
        for name in _COLOUR_ATTRIBUTES:
            setattr(codec, name, getattr(converted, name))
        if self._depth > 8 and muxer.format.name != "matroska":
            codec.codec_tag = "hvc1"  # Apple's players refuse the default, hev1
        if matrix := frame.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())

    def encode(self, frame: Frame, outlines: list[Quads]) -> None:
        if (size_wh := (frame.av_frame.width, frame.av_frame.height)) != self._size_wh:
            raise VideoError(
                f"The frame size changes from {self._size_wh} to {size_wh} at "
                f"{frame.seconds:.1f} s. Split the video there."
            )
        converted = self._convert(frame.av_frame)
        if outlines:
            converted.make_writable()  # the decoder still predicts other frames from this one
            stored = [_unrotate(outline, frame.rotation, *size_wh) for outline in outlines]
            luma, *chroma = self._get_planes(converted)
            paint_outlines(luma, stored, self._style, FLAT_GREY << self._depth - 8)
            for plane in chroma:
                halved = [outline / 2 for outline in stored]
                paint_outlines(plane, halved, self._style, _NEUTRAL_CHROMA << self._depth - 8)
        # This is the original timestamp, unless that was missing or ran backwards.
        pts = self._start_pts + round(frame.seconds / self._time_base)
        converted.pts = self._last_pts = max(pts, self._last_pts + 1)
        converted.time_base, converted.pict_type = self._time_base, PictureType.NONE
        converted.duration = frame.av_frame.duration
        self._muxer.mux(self._stream.encode(converted))
        self.frame_count += 1

    def flush(self) -> None:
        self._muxer.mux(self._stream.encode(None))

    def _convert(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Convert to 4:2:0, repeating the last row or column where that needs an even size."""
        colorspace = "ITU709" if frame.format.is_rgb or frame.format.has_palette else None
        converted = frame.reformat(format=self._format, dst_colorspace=colorspace)
        if frame.width % 2 == frame.height % 2 == 0:
            return converted
        padded = av.VideoFrame(-(-frame.width // 2) * 2, -(-frame.height // 2) * 2, self._format)
        for target, plane in zip(*map(self._get_planes, (padded, converted)), strict=True):
            padding = [(0, int(size)) for size in np.subtract(target.shape, plane.shape)]
            target[:] = np.pad(plane, padding, "edge")
        for name in _COLOUR_ATTRIBUTES:
            setattr(padded, name, getattr(converted, name))
        return padded

    def _get_planes(self, frame: av.VideoFrame) -> list[Array]:
        """Return writable (height, width) views of the Y, U and V planes."""
        dtype = np.uint8 if self._depth == 8 else np.uint16
        return [
            np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
        ]


def _unrotate(points: Array, rotation: int, width: int, height: int) -> Array:
    """Map (n, 2) points of the upright frame into the stored one, which has this size."""
    x, y = points.T
    by_rotation = {
        0: (x, y),
        90: (width - y, x),
        180: (width - x, height - y),
        270: (y, height - x),
    }
    return np.column_stack(by_rotation[rotation])
