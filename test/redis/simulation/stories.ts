/** What may happen in any order. Each word is a method of the world. */
export const FAULTS =
  'restart flush promote stallReplica disturb disturb freeze kill forget breakLock join leave deploy rest work';

/** Faults in an order that chance seldom finds. `~n` waits up to n milliseconds, and `n` exactly so. */
export const STORIES = {
  staleReplica: 'stallReplica ~9000 cutOff promote ~9000',
  lateFollower: 'stallReplica ~8000 disturb ~1000 promote',
  twoPrimaries: 'stallReplica ~8000 ~8000 promoteUnnoticed',
  strayReplica: 'stallReplica replaceReplica ~9000 join ~2000 cutOff promote ~9000',
  flushedSlot: 'holdLong rest 300 probeAfterFlush 2000 finishWork',
  unconfirmed: 'rest holdLong 1500 stallReplica holdLong 520 cutOff promote takeOverSameTtl',
  quietWitness: 'rest 9000 holdLong cutOff forget takeOverSameTtl',
  flushes: 'flush ~3000 flush ~3000 flush ~3000 flush',
  absent: 'holdLong cutOff forget takeOverSameTtl',
  newcomerFirst: 'holdLong cutOff restartAndJoin',
  longLease: 'rest ~9000 holdLong freezeLong forget 11000 takeOverSameTtl',
  releasedSince: 'holdLong save finishWork 100 restore',
  leftRunning: 'holdLong 100 leave forget takeOverSameTtl',
  lateClaim: 'rest 1000 delayClaim 9000 answerAndCutOff forget takeOverSameTtl',
  struckWhileAbsent: 'holdLong freezeLong forget takeOver 7000 work 2000 takeOverSameTtl',
  absentTwice: 'holdLong cutOff forget 3000 forget takeOverSameTtl',
  shortKeep: 'rest 500 keepBriefly 8000 freeze forget takeSeats',
  slowRelay: 'rest keepSeat keepMany 2000 leave 9000 moveAway restartAndJoin',
  takenOver: 'holdLong disturb forget takeOver ~3000',
  takenOverTwice: 'holdLong cutOff forget takeOver forget finishWork',
  replacedReplica:
    'rest holdLong 1500 stallReplica replaceReplica 2000 holdLong 1500 cutOff promote takeOverSameTtl',
  lateAnswer: 'holdLong 100 stallAtRestating flush 20 takeOver finishWork',
  slowAnswer: 'holdLong slowDown forget takeOver ~2000 finishWork',
  broken: 'holdLong cutOff breakLock restart finishWork',
  deadPod: 'holdLong kill 9000 forget 3000',
  deadAmongIdle: 'rest 9000 holdLong kill 9000 forget 3000',
  struckOff: 'holdLong freezeLong 9000 forget 3000 forget takeOverSameTtl',
  struckAndBack: 'holdLong freezeLong 9000 heal ~900 holdLong cutOff forget takeOverSameTtl',
  struckAndReleased: 'rest holdLong freezeLong 9000 finishWork 3000 forget 1000',
  suddenDeath: 'keepSeat kill forget 30000 takeSeats',
  lateNews: 'rest freezeLong keepForLess 9000 heal 100 flush 9000 takeSeats',
  idleKeeper: 'rest keepSeat 12000 freeze forget takeSeats',
  replacedKeeper: 'keepSeat deploy 1000 forget takeSeats',
  distantKeeper: 'keepSeat moveAway 9000 restartAndJoin',
  usedReceipt: 'rest keepSeat 20000 save takeSeats 1000 deploy 1000 restore takeSeats',
  closedPod: 'holdLong save finishWork 100 leave 9000 restore 3000',
};

/** These take minutes of virtual time. */
export const LONG_STORIES = {
  onceLong: 'holdLong holdForAnHour 70000 kill forget',
  longRun: 'rest 70000 holdLong 322000 cutOff forget takeOverSameTtl',
};
