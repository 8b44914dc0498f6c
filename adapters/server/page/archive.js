// Keeps a chat's turns across a reload. With log-probabilities, a few turns outgrow session storage, so they lie in
// IndexedDB. Only their ids are in session storage, which is what gives each tab a chat of its own.

import { keep, kept } from "./storage.js";

const IDS = "turn-ids";
const STORE = "turns";
const WEEK = 7 * 24 * 60 * 60 * 1000;
let opened = null;

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("rfs-guard", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "id" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

// Gives what `work` returned, once its requests are done and on disk.
async function transact(work) {
  opened ??= open();
  const transaction = (await opened).transaction(STORE, "readwrite");
  const outcome = work(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(outcome);
    transaction.onabort = () => reject(transaction.error);
  });
}

// An id is the time of the question, so that old turns can be deleted without being read.
export function newId() {
  return Date.now() + Math.random();
}

// Gives this tab's turns. A closing tab gets no time to delete its own, so any tab deletes those that are a week old.
export async function loadTurns() {
  const requests = await transact((store) => {
    store.delete(IDBKeyRange.upperBound(Date.now() - WEEK));
    return (kept(IDS) ?? []).map((id) => store.get(id));
  });
  return requests.map((request) => request.result).filter(Boolean);
}

// Stores which turns the chat has, and one that is new or has changed. Those that it no longer has are deleted.
export function saveTurns(turns, changed) {
  const ids = turns.map((turn) => turn.id);
  const removed = (kept(IDS) ?? []).filter((id) => !ids.includes(id));
  keep(IDS, ids);
  return transact((store) => {
    for (const id of removed) store.delete(id);
    if (turns.includes(changed)) store.put(changed);
  });
}
