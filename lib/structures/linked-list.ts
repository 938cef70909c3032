/** A member of a `LinkedList`. Only the list writes these two fields. */
export interface Linked<T> {
  previous: T | undefined;
  next: T | undefined;
}

/**
 * A list whose members carry their own links, so that any of them can leave in constant time.
 * A `Set` could do the same, but hashing a new object costs more than a lock can afford.
 */
export class LinkedList<T extends Linked<T>> {
  first: T | undefined = undefined;
  last: T | undefined = undefined;
  size = 0;

  push(member: T): void {
    member.previous = this.last;
    if (this.last) this.last.next = member;
    else this.first = member;
    this.last = member;
    this.size++;
  }

  unshift(member: T): void {
    member.next = this.first;
    if (this.first) this.first.previous = member;
    else this.last = member;
    this.first = member;
    this.size++;
  }

  shift(): T | undefined {
    const { first } = this;
    if (first) this.remove(first);
    return first;
  }

  /** Answers whether the member was in the list. It must not be in another one. */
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

  toArray(most = Infinity): T[] {
    const members: T[] = [];
    for (let member = this.first; member && members.length < most; member = member.next) {
      members.push(member);
    }
    return members;
  }
}
