// Not a module, so that it runs before the first paint.
try {
  document.documentElement.style.colorScheme = localStorage.getItem("tooldeck.theme") ?? "";
} catch {
  // Storage is forbidden, so the system's colours apply.
}
