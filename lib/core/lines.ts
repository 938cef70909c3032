import { Chain } from './chain.js';
import { ChurnMap } from './churn-map.js';
import { Expiries } from './expiries.js';
import type { Holders } from './holders.js';
import { Line } from './line.js';
import type { Plan } from './plan.js';
import type { StoreGateway } from './store-gateway.js';

/** No key contains a lone surrogate, so different lists of keys cannot join to the same text. */
const KEY_SEPARATOR = '\ud800';

/** One application's lines. A line exists only while someone waits in it or has a turn. */
export class Lines {
  readonly all = new Chain<Line>();
  readonly turns: Expiries;
  private readonly byShape = new Map<string, ChurnMap<Line>>();

  constructor(
    readonly gateway: StoreGateway,
    readonly holders: Holders,
  ) {
    this.turns = new Expiries(gateway.clock);
  }

  lineFor(keys: readonly string[], { shape }: Plan): Line {
    const id = keys.length === 1 ? keys[0]! : keys.join(KEY_SEPARATOR);
    let byId = shape === undefined ? undefined : this.byShape.get(shape);
    let line = byId?.get(id);
    if (line) return line;
    line = new Line(this, keys, id, shape);
    this.all.push(line);
    if (shape !== undefined && !byId) this.byShape.set(shape, (byId = new ChurnMap()));
    byId?.set(id, line);
    return line;
  }

  remove(line: Line): void {
    if (!this.all.remove(line) || line.shape === undefined) return;
    const byId = this.byShape.get(line.shape)!;
    // The last shape stays, or a lone caller would need a new map for every call.
    if (byId.size === 1 && this.byShape.size > 1) this.byShape.delete(line.shape);
    else byId.delete(line.id);
  }
}
