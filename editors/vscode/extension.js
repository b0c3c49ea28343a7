// Starts `archspec lsp` for YAML files. The server itself tells specs from other YAML.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function start() {
  const settings = workspace.getConfiguration("archspec");
  const plugins = settings.get("plugins").flatMap((file) => ["--plugin", file]);
  const server = { command: settings.get("path"), args: ["lsp", ...plugins] };
  client = new LanguageClient("archspec", "archspec", server, {
    documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "yaml" })),
  });
  // The client tells the user why a start failed.
  return client.start().catch(() => {});
}

const stop = () => (client?.isRunning() ? client.stop() : undefined);

exports.activate = (context) => {
  const restarter = workspace.onDidChangeConfiguration(async (change) => {
    if (!change.affectsConfiguration("archspec")) return;
    await stop();
    await start();
  });
  context.subscriptions.push(restarter);
  return start();
};

exports.deactivate = stop;
