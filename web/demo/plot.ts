const [WIDTH, HEIGHT] = [960, 144];
const LIVE_COLUMN = 3; // Pixels.

// From dark to bright, evenly spaced.
const COLOURS = [
  [11, 13, 33],
  [62, 32, 118],
  [176, 54, 113],
  [247, 132, 66],
  [253, 244, 170],
];

function colourOf(value: number): number[] {
  const place = (Math.min(Math.max(value, 0), 1) || 0) * (COLOURS.length - 1);
  const [below, above] = [COLOURS[Math.floor(place)], COLOURS[Math.ceil(place)]];
  return [...below.map((part, i) => part + (above[i] - part) * (place % 1)), 255];
}

/** Columns of values over time. A column of one value is a bar, and any other is a strip of colours. */
export class Plot {
  readonly figure = document.createElement("figure");
  readonly #context: CanvasRenderingContext2D;

  constructor(caption: string) {
    const canvas = Object.assign(document.createElement("canvas"), { width: WIDTH, height: HEIGHT });
    this.figure.append(Object.assign(document.createElement("figcaption"), { textContent: caption }), canvas);
    this.#context = canvas.getContext("2d") as CanvasRenderingContext2D;
  }

  /** Draws one of `count` columns that fill the plot. */
  draw(column: Float32Array, index: number, count: number): void {
    const left = Math.floor((index * WIDTH) / count);
    this.#paint(column, left, Math.floor(((index + 1) * WIDTH) / count) - left);
  }

  /** Moves the plot to the left, and draws a column at its right edge. */
  scroll(column: Float32Array): void {
    this.#context.drawImage(this.#context.canvas, -LIVE_COLUMN, 0);
    this.#paint(column, WIDTH - LIVE_COLUMN, LIVE_COLUMN);
  }

  #paint(column: Float32Array, left: number, width: number): void {
    if (width === 0) return;
    const image = new ImageData(width, HEIGHT);
    for (let y = 0; y < HEIGHT; y++) {
      const height = (HEIGHT - y - 0.5) / HEIGHT;
      const colour = colourOf(
        column.length > 1 ? column[Math.floor(height * column.length)] : height < column[0] ? 0.75 : 0,
      );
      for (let x = 0; x < width; x++) image.data.set(colour, 4 * (y * width + x));
    }
    this.#context.putImageData(image, left, 0);
  }
}
