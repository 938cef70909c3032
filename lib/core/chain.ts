export interface Link<T> {
  previous: T | undefined;
  next: T | undefined;
}

/** A queue whose members carry their own links, so that any of them can leave in constant time. */
export class Chain<T extends Link<T>> {
  first: T | undefined;
  last: T | undefined;
  size = 0;

  push(member: T): void {
    member.previous = this.last;
    if (this.last) this.last.next = member;
    else this.first = member;
    this.last = member;
    this.size++;
  }

  /** Answers whether the member was in the chain. */
  remove(member: T): boolean {
    const { previous, next } = member;
    if (!previous && this.first !== member) return false;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    member.previous = member.next = undefined;
    this.size--;
    return true;
  }

  toArray(): T[] {
    const members: T[] = [];
    for (let member = this.first; member; member = member.next) members.push(member);
    return members;
  }
}
