/** Writes the DFT of `count` samples, a power of two, as pairs of a real and an imaginary part. */
function fft(
  samples: Float32Array,
  first: number,
  stride: number,
  count: number,
  bins: Float64Array,
  at: number,
): void {
  if (count === 1) {
    bins[at] = samples[first];
    bins[at + 1] = 0;
    return;
  }
  fft(samples, first, 2 * stride, count / 2, bins, at);
  fft(samples, first + stride, 2 * stride, count / 2, bins, at + count);
  for (let k = 0, even = at, odd = at + count; k < count / 2; k++, even += 2, odd += 2) {
    const [cos, sin] = [Math.cos((2 * Math.PI * k) / count), -Math.sin((2 * Math.PI * k) / count)];
    const [real, imaginary] = [cos * bins[odd] - sin * bins[odd + 1], cos * bins[odd + 1] + sin * bins[odd]];
    bins[odd] = bins[even] - real;
    bins[odd + 1] = bins[even + 1] - imaginary;
    bins[even] += real;
    bins[even + 1] += imaginary;
  }
}

/** The latest samples of a signal. */
export class SlidingWindow {
  readonly samples: Float32Array;

  constructor(length: number) {
    this.samples = new Float32Array(length);
  }

  push(more: Float32Array): this {
    this.samples.copyWithin(0, more.length).set(more, this.samples.length - more.length);
    return this;
  }

  /** The bins up to half the sample rate, under the root of Hann's window. */
  spectrum(): Float32Array {
    const { length } = this.samples;
    const bins = new Float64Array(2 * length);
    fft(
      this.samples.map((sample, i) => sample * Math.sin((Math.PI * i) / length)),
      0,
      1,
      length,
      bins,
      0,
    );
    return Float32Array.from(bins.subarray(0, length + 2));
  }
}

/** Each bin's level, as a share of the way from `floor` to `ceiling`, which are in decibels. */
export function levels(spectrum: Float32Array, floor = -50, ceiling = 25): Float32Array {
  const decibels = (bin: number) => 20 * Math.log10(Math.hypot(spectrum[2 * bin], spectrum[2 * bin + 1]));
  return Float32Array.from({ length: spectrum.length / 2 }, (_, bin) => (decibels(bin) - floor) / (ceiling - floor));
}
