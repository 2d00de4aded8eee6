// The curl and Python that give a view's answer.

import { apiKey } from "./api.js";
import { button, choice, h } from "./dom.js";

const base = new URL(".", location.href).href;
let language = "curl";

export const quoted = (text) =>
  /^[\w@:./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** `file` names a local file to send as the body. */
export function curl(method, path, { body, file, accept, output } = {}) {
  const sends = body !== undefined || file !== undefined;
  const parts = [
    `curl${method === (sends ? "POST" : "GET") ? "" : ` -X ${method}`} ${quoted(base + path)}`,
    apiKey() && '-H "Authorization: Bearer $TAILRACE_API_KEY"',
    accept && `-H 'Accept: ${accept}'`,
    file && `-H 'Content-Type: text/csv' --data-binary ${quoted(`@./${file}`)}`,
    body && `-H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}`,
    output && `-o ${quoted(output)}`,
  ];
  return parts.filter(Boolean).join(" \\\n  ");
}

export function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${
    Object.entries(value)
      .map(([key, item]) => `${literal(key)}: ${literal(item)}`)
      .join(", ")
  }}`;
}

/** A call's arguments: values in order, then `keywords`, whose names are ours and not a user's. */
export const args = (values, keywords = {}) =>
  [
    ...values.map(literal),
    ...Object.entries(keywords).map(([name, value]) => `${name}=${literal(value)}`),
  ].join(", ");

export const opened = (model) =>
  `model = client.model(${args([`${model.name}@${model.version}`])})`;

export function python(...lines) {
  const imports = [
    lines.join().includes("tailrace.read(") && "import tailrace",
    "from tailrace_service import Client",
  ];
  const client = `client = Client(${literal(base.replace(/\/$/, ""))})${
    apiKey() && "  # reads TAILRACE_API_KEY"
  }`;
  return [...imports.filter(Boolean), "", client, ...lines].join("\n");
}

export function codeCard(texts, title = "The same answer in code") {
  const block = h("pre", { tabIndex: 0 }, texts[language]);
  const pick = (chosen) => {
    block.textContent = texts[language = chosen];
    copy.textContent = "Copy";
  };
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(block);
    // Without HTTPS a page has no clipboard, and the text stays selected for Ctrl-C.
    await navigator.clipboard?.writeText(block.textContent).then(
      () => (copy.textContent = "Copied"),
      () => {},
    );
  });
  const languages = choice(
    "Language",
    [
      ["curl", "curl"],
      ["python", "Python"],
    ],
    language,
    pick,
  );
  return h(
    "section.card.stack.code",
    h("div.row.apart", h("h2", title), h("div.row", languages, copy)),
    block,
  );
}
