// A view's address is in the URL's fragment, as #/segment/segment?query.

export function href(segments, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${segments.map((segment) => encodeURIComponent(segment.toWellFormed())).join("/")}${search && `?${search}`}`;
}

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path: path.split("/"), query: new URLSearchParams(search) };
}
