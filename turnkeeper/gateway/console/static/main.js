// Signs in, and shows the view that the address names.

import { Conversation, get, pause, signedIn, signIn, signOut } from "./api.js";
import { chatView } from "./chat.js";
import { $, badge, h, refreshTimes, sync, time } from "./dom.js";
import { pendingView } from "./pending.js";

const LISTED = 200;
const POLL = 2000;

let site, view, leaving, conversations;

function route() {
  try {
    const [page, binding, conversation, message] = location.hash
      .slice(2)
      .split("/")
      .map(decodeURIComponent);
    if (page === "c" && conversation) return { page: "chat", binding, conversation, message };
    return { page: page === "pending" ? page : "list" };
  } catch {
    return { page: "list" }; // a malformed escape
  }
}

function navigate() {
  if (location.hash.startsWith("#key=")) return location.reload();
  if (!site) return;
  leaving?.abort();
  leaving = new AbortController();
  const here = route();
  const context = { site, refresh, signal: leaving.signal };
  view =
    here.page === "chat"
      ? chatView(new Conversation(here), here.message, context)
      : pendingView(context);
  document.title = `${here.conversation ?? "Pending"} · Turnkeeper`;
  $("app").dataset.page = here.page;
  $("to-list").ariaCurrent = here.page === "list" ? "page" : null;
  $("to-pending").ariaCurrent = here.page === "pending" ? "page" : null;
  document.querySelector("main").replaceChildren(view.element);
  view.focus();
  refresh();
}

function showConversations() {
  if (!conversations) return;
  const here = route();
  const sought = $("name").value.trim().toLowerCase();
  const items = conversations
    .filter((item) => item.conversation.toLowerCase().includes(sought))
    .map((item) => ({
      ...item,
      current: item.binding === here.binding && item.conversation === here.conversation,
    }));
  sync($("conversations"), items, (item) => new Conversation(item).link(), conversationRow);
  let note =
    conversations.length === LISTED ? `These are among the ${LISTED} most recently used.` : "";
  if (!items.length)
    note = sought ? "None matches. Open starts it." : "None yet. Type a name to start one.";
  $("list-note").textContent = note;
}

function conversationRow(item) {
  const link = h(
    "a",
    { href: new Conversation(item).link(), ariaCurrent: item.current ? "page" : null },
    h("bdi.name", {}, item.conversation),
    badge(item.gate),
    h("span.muted", {}, `${item.binding} · `, time(item.last_input_at)),
    item.pending_count > 0 && h("span.warn-text", {}, `${item.pending_count} pending`),
  );
  return h("li", {}, link);
}

let asked = 0;
let answered = 0;

async function refresh() {
  const mine = ++asked;
  try {
    const [listed, health] = await Promise.all([
      get(`conversations?limit=${LISTED}`),
      get("health"),
    ]);
    if (mine < answered) return; // overtaken
    answered = mine;
    conversations = listed.conversations;
    showConversations();
    $("pending-count").textContent = health.pending_count;
    $("pending-count").classList.toggle("warn", health.pending_count > 0);
    await view.refresh?.(health);
    $("outage").textContent = "";
  } catch (error) {
    $("outage").textContent = `${error.message} What you see may be out of date.`;
  }
}

function openConversation(event) {
  event.preventDefault();
  const conversation = $("name").value.trim();
  if (!conversation) return;
  const known = conversations?.find((item) => item.conversation === conversation);
  $("name").value = "";
  location.hash = new Conversation(known ?? { binding: "api", conversation }).link();
}

async function start() {
  $("sign-in").hidden = true;
  $("app").hidden = false;
  while (!site) {
    try {
      site = await get("console");
    } catch (error) {
      $("outage").textContent = error.message;
      await pause(POLL);
    }
  }
  Object.assign($("to-temporal"), { href: site.temporal_ui ?? "", hidden: !site.temporal_ui });
  navigate();
  for (;;) {
    await pause(POLL);
    refreshTimes();
    if (!document.hidden) await refresh();
  }
}

/** Goes on with an earlier session if `secret` opens no new one, as an old link does not. */
async function enter(secret) {
  try {
    if (secret) await signIn(secret);
  } catch (error) {
    const words = { token_expired: "That link has expired.", unauthorized: "That token is wrong." };
    $("refusal").textContent = words[error.code] ?? error.message;
  }
  $("token").value = "";
  if (signedIn()) return start();
  $("sign-in").hidden = false;
  $("token").focus();
}

addEventListener("hashchange", navigate);
$("open").onsubmit = openConversation;
$("name").oninput = showConversations;
$("sign-out").onclick = signOut;
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  enter($("token").value.trim());
};

const key = location.hash.match(/^#key=(.*)/)?.[1];
if (key !== undefined) history.replaceState(null, "", location.pathname);
enter(key);
