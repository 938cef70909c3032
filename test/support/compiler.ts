import ts from 'typescript';

/** A program of the given files, under the project's own strict settings. */
export function compile(files) {
  const { config } = ts.readConfigFile('tsconfig.json', (file) => ts.sys.readFile(file));
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, process.cwd());
  const program = ts.createProgram(files, { ...options, noEmit: true });
  const errorsIn = (file) =>
    ts.getPreEmitDiagnostics(program, program.getSourceFile(file)).map((error) => ({
      line: error.file?.getLineAndCharacterOfPosition(error.start!).line,
      code: `TS${error.code}`,
      message: ts.flattenDiagnosticMessageText(error.messageText, '\n'),
    }));
  return { program, errorsIn };
}
