// The publisher knows where the channel is stored; only the browser knows where it is served.
if (location.protocol.startsWith("http")) {
  const root = (location.origin + location.pathname).replace(/\/(index\.html)?$/, "");
  for (const element of document.querySelectorAll("[data-section]")) {
    const url = [root, element.dataset.section].filter(Boolean).join("/");
    element.textContent = /^[\w%+./:-]+$/.test(url) ? url : `'${url.replaceAll("'", "%27")}'`;
  }
}
