// Keys, and the log of administrative changes.

import { element, showProblem } from "../dom.js";
import { button, get, panel, request, table, when } from "./parts.js";

export async function keys(view) {
  const tenant = element("input", { placeholder: "Tenant", ariaLabel: "Tenant" });
  const scope = element("select", { ariaLabel: "Scope" }, ...["call", "read", "admin"].map((name) => new Option(name)));
  const form = element("form", { className: "row" }, tenant, scope, element("button", {}, "Create key"));
  const [made, list, log] = [element("p", { id: "made", role: "status" }), element("div"), element("div")];

  function revoker({ id }) {
    return button("Revoke", async () => {
      if (!confirm(`Revoke ${id}? Whatever uses it will be refused.`)) return;
      await request(`keys/${id}`, "DELETE");
      await refresh();
    });
  }

  async function refresh() {
    const [all, changes] = await Promise.all([get("keys"), get("audit")]);
    const rows = all.map((key) => [key.id, key.tenant ?? "(all)", key.scopes.join(", "), when(key.created_ms), key.revoked_ms ? "Revoked" : revoker(key)]);
    list.replaceChildren(table(["Key", "Tenant", "Scopes", "Created", ""], rows));
    const logged = changes.map((one) => [when(one.at_ms), one.actor, one.action, one.tenant ?? "(all)", one.subject]);
    log.replaceChildren(table(["When", "Who", "What", "Tenant", "Subject"], logged));
    showProblem();
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const { key } = await (await request("keys", "POST", { tenant: tenant.value.trim() || undefined, scopes: [scope.value] })).json();
    made.replaceChildren("Copy it now, as it cannot be shown again: ", element("code", {}, key));
    await refresh();
  };
  await refresh();
  view.append(panel("Keys", form, made, list), panel("Latest changes", log));
}
