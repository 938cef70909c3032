/** The monotonic clock, which all processes on a machine share. */
export const sharedNow = () => Number(process.hrtime.bigint()) / 1e6;
