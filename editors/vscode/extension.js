// Starts `archspec lsp` for YAML files. The server itself tells specs from other YAML.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function start() {
  const server = { command: workspace.getConfiguration("archspec").get("path"), args: ["lsp"] };
  client = new LanguageClient("archspec", "archspec", server, {
    documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "yaml" })),
  });
  // The client tells the user why a start failed.
  return client.start().catch(() => {});
}

const stop = () => (client?.isRunning() ? client.stop() : undefined);

exports.activate = (context) => {
  const restarter = workspace.onDidChangeConfiguration(async (change) => {
    if (!change.affectsConfiguration("archspec.path")) return;
    await stop();
    await start();
  });
  context.subscriptions.push(restarter);
  return start();
};

exports.deactivate = stop;
