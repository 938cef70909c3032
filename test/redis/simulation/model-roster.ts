const [STALE_AFTER, SHOW_WATCH_EVERY, TIME_TO_STRIKE] = [5000, 1500, 5000];

/** What lua/roster-script.lua does, without its pages and its cap. */
export class ModelRoster {
  header: any;
  facts = new Map<string, any>();
  private news: any;

  copy() {
    return Object.assign(
      new ModelRoster(),
      structuredClone({ header: this.header, facts: this.facts }),
    );
  }

  /** `data` has the stored token. */
  run(data, request, now) {
    const { check } = request;
    const reply: any = { serverTime: now, isDone: false, facts: [] };
    this.news = undefined;
    if (check && this.hasForgotten(data, request)) this.open(check, now);
    if (!check && this.meetsConditions(request)) this.change(request, reply, now);
    const seenToken = check?.seenToken ?? (reply.isDone && request.seenToken);
    reply.token = data.token = Math.max(data.token, seenToken || 0);

    const { header, news } = this;
    const isSameEpoch = header?.epoch === request.epoch;
    if (header && (isSameEpoch || check)) {
      const shown = { ...header, runId: undefined, watchedAt: undefined, strikingAt: undefined };
      Object.assign(reply, { header: shown, upTo: header.version });
      for (const [name, fact] of this.facts) {
        if (fact.expiresAt <= now) this.facts.delete(name);
        else if (!isSameEpoch || fact.version > request.since)
          reply.facts.push([name, fact.serial, fact.expiresAt - now, fact.body]);
      }
    }
    return {
      reply,
      news: news && { ...news, epoch: header.epoch, version: header.version, serverTime: now },
    };
  }

  private isNewProcess(check) {
    return this.header && check.isFirst && check.runId !== this.header.runId;
  }

  private hasForgotten({ token }, { check, epoch, since }) {
    const { header } = this;
    if (!header || this.isNewProcess(check)) return true;
    if (header.epoch === epoch && header.version < since) return true;
    return token < check.seenToken && header.openedAt <= check.seenOpenedAt;
  }

  private open(check, now) {
    const last = this.header ?? { version: 0, forgotAt: now };
    const lostBy = this.isNewProcess(check) ? check.startedAt : now;
    this.header = {
      epoch: check.newEpoch,
      runId: check.runId,
      version: last.version + 1,
      droppedUpTo: 0,
      openedAt: now,
      forgotAt: Math.min(Math.max(last.forgotAt, lostBy), now),
    };
    this.news = { facts: {} };
  }

  private meetsConditions({ epoch, onlyIfOpen, onlyAtVersion }) {
    const { header } = this;
    if (header?.epoch !== epoch || (onlyIfOpen && header.isClosed)) return false;
    return onlyAtVersion === undefined || onlyAtVersion === header.version;
  }

  private change(request, reply, now) {
    const { header } = this;
    for (const fact of request.facts ?? []) this.store(request, fact, now);
    for (const [field, value] of Object.entries(request.header ?? {})) {
      if (header[field] === value) continue;
      Object.assign(header, { [field]: value, version: header.version + 1 });
      this.news = { changes: this.news?.changes };
    }
    const stamped = request.stamp && this.facts.get(request.stamp[0]);
    reply.isDone = !request.stamp || stamped?.serial === request.stamp[1];
    if (stamped && reply.isDone) stamped.stampedAt = now;
    let { staleBefore } = request;
    if (request.watches) staleBefore = this.watch(request, now);
    if (request.staleBefore && request.facts) header.strikingAt = undefined;
    const stale = this.stampedBefore(staleBefore);
    Object.assign(reply, staleBefore && { staleBefore }, stale.length > 0 && { stale });
  }

  private store({ staleBefore, isQuiet }, [name, serial, lastsFor, body], now) {
    const known = this.facts.get(name);
    if (known && (known.body.isEnded || (known.serial >= serial && !body.isEnded))) return;
    if (known && (known.stampedAt ?? now) >= staleBefore) return;
    this.news ??= isQuiet ? {} : { from: this.header.version, changes: [] };
    const [version, stampedAt] = [++this.header.version, body.isActive ? now : undefined];
    this.facts.delete(name);
    this.facts.set(name, { serial, expiresAt: now + lastsFor, version, body, stampedAt });
    this.news.changes?.push([name, serial, lastsFor, body]);
  }

  private watch({ stamp }, now) {
    const { header } = this;
    const mayStrike = header.isClosed && now - (header.strikingAt ?? 0) >= TIME_TO_STRIKE;
    const strikes = mayStrike && this.stampedBefore(now - STALE_AFTER).length > 0;
    if (strikes) header.strikingAt = now;
    if (strikes || (stamp && now - (header.watchedAt ?? 0) >= SHOW_WATCH_EVERY)) {
      header.watchedAt = now;
      this.news = { isWatched: true };
    }
    return strikes ? now - STALE_AFTER : undefined;
  }

  private stampedBefore(time) {
    return [...this.facts].flatMap(([name, { stampedAt }]) => (stampedAt < time ? name : []));
  }
}
