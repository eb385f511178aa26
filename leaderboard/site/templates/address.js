// The address holds the controls and the sorting, so that a shared link and Back show the same.
const OUR_NAMES = /^({{ site.CONTROLS | join("|") }}|track|(sort|order)\d*)$/;

// Shows what is wanted as far as it exists, and returns what is shown.
function show(wanted) {
  const shown = showControls(wanted);
  showSorting(wanted, shown);
  return shown;
}

function showAddress() {
  const wanted = new URLSearchParams(location.search);
  const shown = show(wanted);
  const absent = [...wanted].filter(([name, value]) => OUR_NAMES.test(name) && value && shown.get(name) !== value);
  const notice = document.querySelector("#absent");
  notice.hidden = absent.length === 0;
  notice.querySelector("b").textContent = absent.map(([name, value]) => `${name} “${value}”`).join(", ");
}

function goTo(changes) {
  const wanted = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
  // A control may have to give way, and the address should name what is shown.
  history.pushState(null, "", `?${show(wanted)}`);
  document.querySelector("#absent").hidden = true;
}

form?.addEventListener("change", () => goTo(Object.fromEntries(new FormData(form))));
addEventListener("popstate", showAddress);
showAddress();
