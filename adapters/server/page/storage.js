// Keeps small things across a reload, for this tab only. The page works on without storage, or when it is full.

export function keep(name, value) {
  try {
    sessionStorage.removeItem(name); // if the new value does not fit, an old one must not come back
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {}
}

export function kept(name) {
  try {
    return JSON.parse(sessionStorage.getItem(name));
  } catch {
    return null;
  }
}

// Sets a field as if the user had, so that it is kept.
export function fill(field, value) {
  field.value = value;
  field.dispatchEvent(new Event("input"));
}

export function keepFields() {
  for (const field of document.querySelectorAll("[data-kept]")) {
    field.addEventListener("input", () => keep(field.id, field.value));
    fill(field, kept(field.id) ?? "");
  }
}
