/** What Nest's logger was given during the running test, as `level: message`. */
export const logged: string[] = [];

export const loggedLike = (pattern) => logged.filter((line) => pattern.test(line));
