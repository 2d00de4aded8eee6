// Asks for the API key, which is kept for this tab only and never put in an address.

import { apiKey, setApiKey } from "./api.js";
import { field, h, input } from "./dom.js";
import { empty } from "./parts.js";

export function askForKey(page, done, refused = false) {
  const key = input("", null, { type: "password", autocomplete: "off", pattern: "[ -~]*" });
  const onsubmit = (event) => {
    event.preventDefault();
    setApiKey(key.value.trim());
    done();
  };
  const hint = `It is kept until this tab closes.${
    apiKey() && " Leave it empty to forget the present one."
  }`;
  page.show(
    empty(
      refused ? "This service needs an API key" : "API key",
      "A key with the query scope reads and asks. Uploading, training and promoting take an admin key.",
      refused &&
        apiKey() !== "" &&
        h("p.notice.bad", { role: "alert" }, "That key was not accepted."),
      h(
        "form.stack",
        { onsubmit },
        field("API key", key, hint),
        h("div", h("button.primary", "Use this key")),
      ),
    ),
  );
  key.focus();
}
