"""The calls of the layers that work on images."""

from typing import cast

from backjit.cpu.calls import Call
from backjit.cpu.machine import BAND_PIXELS, BLOCK_PIXELS, MOST_BLOCKS, TILE_VECTORS, lanes_of
from backjit.cpu.memory import padded, parts, pitch_for
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.network.stages import Phases, Stage
from backjit.cpu.ops import channel_norm, convolution, pooling
from backjit.cpu.planning import ABSENT, Planner
from backjit.cpu.vectors import Matrix
from backjit.layers import BatchNorm, Convolution, Pooling
from backjit.limits import require_memory
from backjit.network import Mode
from backjit.windows import Window


class ImagePlanner:
    def __init__(self, planner: Planner, parameters: Parameters, wants_slopes: bool) -> None:
        self._planner = planner
        self._parameters = parameters
        self._wants_slopes = wants_slopes
        self._real = planner.real
        self._lanes = lanes_of(planner.dtype)
        self._pools: dict[int, pooling.Pool] = {}
        self._norms: dict[int, channel_norm.ChannelNorm] = {}

    def forward(self, phases: Phases, stage: Stage, mode: Mode) -> None:
        if isinstance(layer := stage.block.layer, Convolution):
            phases.by_rows(Call(convolution.forward(self._real, layer.nonlinearity.formula), self._filters(stage)))
        elif isinstance(layer, Pooling):
            phases.by_rows(Call(pooling.forward(self._real, layer.averages), self._pool(stage)))
        else:
            if mode != Mode.ANSWERING:
                phases.by_rows(Call(channel_norm.measure(self._real), self._norm(stage, mode)))
                phases.apart()
            phases.by_rows(Call(channel_norm.forward(self._real), self._norm(stage, mode)))

    def backward(self, phases: Phases, stage: Stage, mode: Mode, gradient: Matrix) -> None:
        """Batch norm's gradient comes of this too."""
        if isinstance(layer := stage.block.layer, BatchNorm):
            norm = self._norm(stage, mode)._replace(gradient=gradient)
            phases.by_rows(Call(channel_norm.measure_deltas(self._real), norm))
            phases.apart()
            phases.by_rows(Call(channel_norm.backward(self._real), norm))
        elif stage.place and isinstance(layer, Pooling):
            phases.by_rows(Call(pooling.backward(self._real, layer.averages), self._pool(stage)))
        elif stage.place:
            window = cast(Window, stage.block.window)
            self._planner.need_scratch((window.rows * window.columns * window.filters + 1) * TILE_VECTORS * self._lanes)
            phases.by_rows(Call(convolution.backward(self._real), self._filters(stage)))

    def gradient(self, stage: Stage, gradient: Matrix, batch_size: int) -> tuple[Call, Call]:
        """The call that sums a convolution's gradient in blocks, and the one that then adds the blocks up."""
        planner = self._planner
        window = cast(Window, stage.block.window)
        packing = self._parameters.packings[stage.place]
        size = packing.stop - packing.start
        fewest_images = parts(BLOCK_PIXELS, window.pixels)
        blocks = min(MOST_BLOCKS, parts(batch_size, fewest_images))
        pitch = pitch_for(window.depth + self._lanes, planner.dtype)
        require_memory(blocks * size * planner.dtype.itemsize, f"the gradient of {stage.block.layer!r}")
        self._planner.need_scratch((BAND_PIXELS + 1) * (pitch + TILE_VECTORS * self._lanes))
        arguments = convolution.Gradient(
            inputs=stage.before.values,
            deltas=stage.after.deltas,
            ones=planner.constants([1])._replace(pitch=0),
            mask=self._mask(window.filters),
            partial=planner.buffer(size, rows=blocks),
            gradient=gradient,
            window=window,
            height=gradient.pitch,
            size=size,
            fewest_images=fewest_images,
            patch_pitch=pitch,
        )
        return Call(convolution.sum_blocks(self._real), arguments), Call(convolution.add_blocks(self._real), arguments)

    def _filters(self, stage: Stage) -> convolution.Filters:
        weights = self._parameters.matrices[stage.place]
        window = cast(Window, stage.block.window)
        return convolution.Filters(*stage.before, *stage.after, weights, window, self._wants_slopes)

    def _pool(self, stage: Stage) -> pooling.Pool:
        if stage.place not in self._pools:
            window = cast(Window, stage.block.window)
            remembers = self._wants_slopes and not cast(Pooling, stage.block.layer).averages
            winners = self._planner.buffer(window.pixels * window.channels + self._lanes) if remembers else ABSENT
            self._pools[stage.place] = pooling.Pool(
                *stage.before, *stage.after, winners, self._mask(window.channels), window, self._wants_slopes
            )
        return self._pools[stage.place]

    def _norm(self, stage: Stage, mode: Mode) -> channel_norm.ChannelNorm:
        if stage.place not in self._norms:
            planner = self._planner
            layer = cast(BatchNorm, stage.block.layer)
            channels = stage.block.before[-1]
            whole = padded(channels, self._lanes)
            self._planner.need_scratch(channel_norm.STATISTICS * whole)
            self._norms[stage.place] = channel_norm.ChannelNorm(
                *stage.before,
                *stage.after,
                weights=self._parameters.matrices[stage.place],
                gradient=ABSENT,
                running=self._parameters.running(stage.place),
                moments=planner.buffer(2 * whole),
                sums=planner.buffer(2 * whole),
                mask=self._mask(channels),
                settings=planner.constants([layer.eps, layer.momentum]),
                pixels=stage.block.inputs // channels,
                channels=channels,
                mode=mode,
                wants_slopes=self._wants_slopes,
                passes_back=stage.place > 0,
            )
        return self._norms[stage.place]._replace(mode=mode)

    def _mask(self, channels: int) -> Matrix:
        return self._planner.constants([1] * channels + [0] * self._lanes)._replace(pitch=0)
