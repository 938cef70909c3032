// Installs the servers that the tests start, if any is missing.
import { execSync } from 'node:child_process';
import { findProgram, SERVERS } from './servers.mjs';

const findMissing = () => SERVERS.filter(({ program }) => !findProgram(program));

function installCommand(missing) {
  if (process.platform === 'darwin')
    return `brew install ${missing.map(({ brew }) => brew).join(' ')}`;
  const sudo = process.getuid?.() === 0 ? '' : 'sudo ';
  const packages = missing.map(({ apt }) => apt).join(' ');
  return (
    `${sudo}apt-get update -qq && ${sudo}env DEBIAN_FRONTEND=noninteractive ` +
    `apt-get install -qq -y --no-install-recommends ${packages}`
  );
}

const missing = findMissing();
if (missing.length > 0) {
  const command = installCommand(missing);
  console.log(`The tests need servers that are not installed. Running:\n  ${command}`);
  try {
    execSync(command, { stdio: ['inherit', 'ignore', 'inherit'] });
  } catch {
    process.exitCode = 1;
  }
  const programs = findMissing().map(({ program }) => program);
  if (programs.length > 0) {
    console.error(
      `Could not install ${programs.join(', ')}. Run this, then try again:\n  ${command}`,
    );
    process.exitCode = 1;
  }
}
