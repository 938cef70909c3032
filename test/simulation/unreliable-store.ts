/** Puts a network in front of a store, which delays, drops and repeats whatever crosses it. */
export function unreliable(store, random, faultRate) {
  const delay = () => (random.chance(faultRate) ? random.pick([40, 150, 700]) : random.below(4));
  const send = (deliver) => {
    if (!random.chance(faultRate)) setTimeout(() => deliver(), delay());
  };
  const remote =
    (call) =>
    (...args) =>
      new Promise((resolve, reject) => {
        send(() => call(...args).then((answer) => send(() => resolve(answer))));
        if (random.chance(faultRate)) send(() => call(...args));
        if (random.chance(faultRate)) send(() => reject(new Error('the connection broke')));
      });
  return {
    name: 'The unreliable store',
    open(context) {
      function nudge(owner) {
        send(() => context.nudge(owner));
        if (random.chance(faultRate)) send(() => context.nudge(random.pick([owner, undefined])));
      }
      const connection = store.open({ ...context, nudge });
      const { claim, renew, release } = connection;
      return {
        ...connection,
        claim: remote(claim),
        renew: remote(renew),
        release: remote(release),
      };
    },
  };
}
