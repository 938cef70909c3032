/** The accounts, which refuse an outdated fencing token, and the history of who held them. */
export class Bank {
  acquisitions = 0;
  transfers = 0;
  fencedOff = 0;
  private readonly accounts = new Map();

  /** `hold` is `{ teller, from, until, accounts, tokens }`. Answers null if it is fenced off. */
  read(hold) {
    this.acquisitions++;
    hold.accounts = hold.accounts.map((name, index) => {
      if (!this.accounts.has(name))
        this.accounts.set(name, { name, balance: 0, fence: 0, history: [] });
      this.accounts.get(name).history.push({ hold, token: hold.tokens?.[index] });
      return this.accounts.get(name);
    });
    return this.admits(hold) ? hold.accounts.map(({ balance }) => balance) : null;
  }

  write(hold, balances) {
    if (!this.admits(hold)) return;
    hold.accounts.forEach((account, index) => (account.balance = balances[index]));
    this.transfers++;
  }

  audit() {
    const violations: string[] = [];
    let [sum, frozenOverlaps] = [0, 0];
    for (const { name, balance, history } of this.accounts.values()) {
      sum += balance;
      let [inside, lastToken] = [[] as any[], 0];
      for (const { hold, token } of history.toSorted(
        (one, other) => one.hold.from - other.hold.from,
      )) {
        inside = inside.filter(({ until, teller }) => Math.min(until, teller.endedAt) > hold.from);
        for (const { teller } of inside) {
          if (teller.pauses.some(([from, to]) => from <= hold.from && hold.from <= to))
            frozenOverlaps++;
          else violations.push(`two holders of ${name} at ${hold.from} ms`);
        }
        if (token <= lastToken)
          violations.push(`a token out of order on ${name} at ${hold.from} ms`);
        lastToken = token;
        inside.push(hold);
      }
    }
    if (sum !== 0) violations.push(`the sum changed by ${sum}`);
    return { violations, frozenOverlaps };
  }

  private admits({ accounts, tokens }) {
    if (!tokens) return true;
    const isCurrent = accounts.every(({ fence }, index) => tokens[index] >= fence);
    if (isCurrent) accounts.forEach((account, index) => (account.fence = tokens[index]));
    else this.fencedOff++;
    return isCurrent;
  }
}
