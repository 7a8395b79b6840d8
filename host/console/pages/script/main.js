// Signs in, keeps the frame fresh, and opens the page that the URL names.

import { forgetToken, getStatus, hasToken, ignoreRefusal, keepFresh, keepToken, Refusal, session } from "./api.js";
import { prose, showPage, View, visible } from "./dom.js";
import { halt, showHalts } from "./halts.js";
import { showInbox } from "./inbox.js";
import { number, sentence } from "./words.js";

const byId = (id) => document.getElementById(id);

/** Takes the token out of the address, so that it is not copied along with a link. Gives whether there was one. */
function takeToken() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return false;
  keepToken(token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

function showSignIn() {
  const problem = hasToken() && "That token is not valid. A printed link stops working when the console restarts.";
  forgetToken();
  const view = new View("sign-in", { problem });
  view.root.onsubmit = (event) => {
    event.preventDefault();
    // People paste the whole link, too.
    keepToken(view.root.elements.token.value.replace(/.*#token=/, ""));
    location.reload();
  };
  showPage(view, "Sign in");
  view.root.elements.token.focus();
}

function showTroubles(troubles) {
  const banners = troubles.filter(([, text]) => text).map(([title, text]) => new View("banner", { title, text }).root);
  const isSame = banners.map((banner) => banner.textContent).join("") === byId("troubles").textContent;
  if (!isSame) byId("troubles").replaceChildren(...banners);
}

function showStatus({ user, inbox, ledger_failure, notify_failure }) {
  byId("user").textContent = visible(session.mayDecide ? user : `${user} (looking only)`);
  byId("inbox-count").textContent = number(inbox);
  document.body.classList.toggle("read-only", !session.mayDecide);
  showTroubles([
    ["The ledger cannot be read, so this page may be out of date.", ledger_failure && sentence(ledger_failure)],
    ["Notifications are not getting through.", notify_failure && sentence(notify_failure)],
  ]);
}

async function refreshFrame() {
  try {
    showStatus(await getStatus());
  } catch (error) {
    if (error.code === "unauthorized") return location.reload();
    showTroubles([["This page may be out of date.", error.message]]);
  }
  await showHalts();
}

function showFrame(status, page) {
  showStatus(status);
  for (const part of document.querySelectorAll("[data-signed-in]")) part.hidden = false;
  for (const link of document.querySelectorAll("[data-page]"))
    link.ariaCurrent = link.dataset.page === page ? "page" : null;
  byId("halt-all").onclick = () => halt([null]);
  // Behind a gateway, signing out is the gateway's business.
  byId("sign-out").hidden = !hasToken();
  byId("sign-out").onclick = () => {
    forgetToken();
    location.reload();
  };
  showHalts().catch(ignoreRefusal);
  keepFresh(refreshFrame);
}

async function open(parameters) {
  const page = parameters.get("page") ?? "inbox";
  const framed = getStatus().then((status) => showFrame(status, page));
  const isInbox = !parameters.get("write") && !["overview", "scopes"].includes(page);
  if (isInbox) return showInbox(parameters, framed);
  await framed;
  if (parameters.get("write")) return (await import("./write.js")).showWrite(parameters.get("write"));
  if (page === "overview") return (await import("./overview.js")).showOverview(parameters);
  const { showCertificate, showScopes } = await import("./scopes.js");
  return parameters.get("scope") ? showCertificate(parameters.get("scope")) : showScopes();
}

addEventListener("hashchange", () => takeToken() && location.reload());
takeToken();
try {
  await open(new URLSearchParams(location.search));
} catch (error) {
  if (!(error instanceof Refusal)) throw error;
  const title = error.code === "not-found" ? "Not found" : "This page cannot be shown";
  if (error.code === "unauthorized") showSignIn();
  else showPage(new View("dead-end", { title, text: prose(sentence(error.message)) }), title);
}
