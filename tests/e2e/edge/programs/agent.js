// One life of an agent. It makes one charge inside a scope, and prints what came of it.

import { Guard } from "onceguard";

async function main({ BANK, LEDGER, POLICY }) {
  const guard = await Guard.open({ ledger: LEDGER, policy: { name: "policy.toml", text: POLICY } });
  const bank = async (path, { customer, amount }) =>
    (await fetch(`http://${BANK}/${path}`, { method: "POST", body: JSON.stringify({ customer, amount }) })).json();
  const charge = guard.tool("charge", (args) => bank("charge", args));
  guard.tool("list_charges", (args) => bank("list", args));
  const outcome = await guard.scope("run-1", async () => {
    await new Promise((resolve) => setTimeout(resolve));
    return charge({ customer: "c1", amount: 500, account: 2n ** 64n + 1n }).catch((error) => error.name);
  });
  console.log(JSON.stringify(outcome));
  await guard.close();
}

void main(process.env);
