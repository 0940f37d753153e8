// State that lives outside the tree of components.

import { useSyncExternalStore } from "react";

export class Store<T> {
  value: T;
  private readonly listeners = new Set<() => void>();

  constructor(first: T) {
    this.value = first;
  }

  readonly subscribe = (notify: () => void): (() => void) => {
    this.listeners.add(notify);
    return () => this.listeners.delete(notify);
  };

  change(next: (value: T) => T): void {
    this.value = next(this.value);
    for (const notify of this.listeners) notify();
  }
}

export function useStore<T>(store: Store<T>): T {
  return useSyncExternalStore(store.subscribe, () => store.value);
}
