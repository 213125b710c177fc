// Finds a line that a kernel has reported among a notebook's cells, which may have been edited or run again since.

import type { CellLine } from "../panel/protocol";

export interface CellText {
  source: string;
  /** Null while it runs, and before it has. */
  count: number | null;
}

/** The index of the cell and of the line in it, or null if no cell has that line any more. */
export function findLine(cells: CellText[], { count, line, text }: CellLine): [number, number] | null {
  // The reported text has no comments, and three stars in place of each string and whatever else was masked.
  const pieces = text.split(/"?\*\*\*"?/).map((piece) => piece.replace(/\s/g, ""));
  const pattern = new RegExp(`^${pieces.map((piece) => piece.replace(/\W/g, "\\$&")).join(".*")}`);
  const doubt = (cell: CellText) => (cell.count === count ? 0 : cell.count === null ? 1 : 2);
  const found = cells.flatMap((cell, index) =>
    cell.source
      .split("\n")
      .flatMap((code, place) =>
        pattern.test(code.replace(/\s/g, "")) ? [{ index, place, doubt: doubt(cell) }] : [],
      ),
  );
  // IPython does not count a cell's leading blank lines, so the number may be a little off even so.
  const distance = ({ place }: { place: number }) => Math.abs(place + 1 - line);
  const [best] = found.sort((a, b) => a.doubt - b.doubt || distance(a) - distance(b));
  return best ? [best.index, best.place] : null;
}
