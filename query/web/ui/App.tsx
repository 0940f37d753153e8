import { Button, Group, NativeSelect, useMantineColorScheme, VisuallyHidden } from "@mantine/core";
import { useClipboard, useDocumentTitle, useWindowEvent } from "@mantine/hooks";
import type { JSX } from "react";
import { Captures } from "./collection/Captures";
import { Rounds } from "./collection/Rounds";
import { Targets } from "./collection/Targets";
import { Compare } from "./explore/Compare";
import { Explore } from "./explore/Explore";
import { Findings } from "./findings/Findings";
import { Fleet } from "./fleet/Fleet";
import { Import } from "./import/Import";
import { useImporter } from "./import/useImporter";
import { LogOut } from "./Login";
import { LOCAL_ZONE, useDark, useZone } from "./lib/hooks";
import { currentPage, go, hasSelection, href, lastingLink, PAGES, type Page, update, useSearch } from "./lib/url";
import logo from "./logo.svg";
import { Guard } from "./parts/Async";
import { BudgetWarning } from "./parts/BudgetWarning";
import { Downloads, download } from "./parts/Downloads";
import { Sql } from "./sql/Sql";
import { Symbols } from "./symbols/Symbols";

const TITLES: Record<Page, string> = {
  fleet: "Fleet",
  explore: "Explore",
  compare: "Compare",
  findings: "Findings",
  captures: "Manual profiling",
  rounds: "Continuous profiling",
  targets: "Targets",
  sql: "SQL",
  import: "Import",
  symbols: "Symbols",
};
const ZONES = [...new Set([LOCAL_ZONE, "UTC", ...Intl.supportedValuesOf("timeZone")])];

/** Links between pages are plain anchors, so that they open in a new tab too. This keeps a click here. */
function followLink(event: MouseEvent): void {
  const link = (event.target as Element).closest("a");
  const isPlain = event.button === 0 && !event.ctrlKey && !event.metaKey && !event.shiftKey && !event.altKey;
  const url = link?.getAttribute("href") ?? "";
  if (!link || !isPlain || event.defaultPrevented) return;
  if (url.startsWith("api/") && link.hasAttribute("download")) {
    event.preventDefault();
    void download(url, link.download);
  }
  if (!url.startsWith("./")) return;
  event.preventDefault();
  const page = currentPage();
  go(link.href);
  if (page !== currentPage()) scrollTo(0, 0);
}

function navLink(page: Page, search: URLSearchParams): string {
  const shared = hasSelection(page) && hasSelection(currentPage()) ? ["service", "type", "from", "to", "as_of"] : [];
  return href(page, Object.fromEntries(shared.map((name) => [name, search.get(name)])));
}

function Header({ page }: { page: Page }): JSX.Element {
  const [search, zone, dark, clipboard] = [useSearch(), useZone(), useDark(), useClipboard()];
  const { setColorScheme } = useMantineColorScheme();
  const copy = (): void => {
    const link = lastingLink(zone);
    // Only a secure page has a clipboard. The address bar is always there.
    if (navigator.clipboard) clipboard.copy(link);
    else go(link, true);
  };
  return (
    <header>
      <a href={href("fleet")} className="brand">
        <img src={logo} alt="" width={20} height={20} />
        Flamelake
      </a>
      <nav aria-label="Pages">
        {PAGES.map((one) => (
          <a key={one} href={navLink(one, search)} aria-current={one === page ? "page" : undefined}>
            {TITLES[one]}
          </a>
        ))}
      </nav>
      <Group gap={6} ml="auto" wrap="nowrap">
        <NativeSelect
          size="xs"
          w={140}
          aria-label="Time zone"
          title="Time zone"
          data={[...new Set([zone, ...ZONES])]}
          value={zone}
          onChange={(event) => update({ tz: event.target.value }, true)}
        />
        <Button size="xs" variant="default" miw={92} onClick={copy} title="A link to these very profiles">
          {clipboard.copied ? "Copied" : navigator.clipboard ? "Copy link" : "Pin time"}
        </Button>
        <Button
          size="xs"
          variant="default"
          aria-label={`${dark ? "Light" : "Dark"} theme`}
          onClick={() => setColorScheme(dark ? "light" : "dark")}
        >
          {dark ? "Light" : "Dark"}
        </Button>
        <LogOut />
      </Group>
    </header>
  );
}

export function App(): JSX.Element {
  useSearch();
  const [page, importer] = [currentPage(), useImporter()];
  useDocumentTitle(`${TITLES[page]} · Flamelake`);
  useWindowEvent("click", followLink);
  const bodies: Record<Page, JSX.Element> = {
    fleet: <Fleet />,
    explore: <Explore />,
    compare: <Compare />,
    findings: <Findings />,
    captures: <Captures />,
    rounds: <Rounds />,
    targets: <Targets />,
    sql: <Sql />,
    import: <Import importer={importer} />,
    symbols: <Symbols />,
  };
  return (
    <>
      <Header page={page} />
      <main aria-label={TITLES[page]}>
        <VisuallyHidden component="h1">{TITLES[page]}</VisuallyHidden>
        <BudgetWarning />
        <Guard key={page}>{bodies[page]}</Guard>
      </main>
      <Downloads />
      {importer.isDragging && <div className="dropping">Drop to import</div>}
    </>
  );
}
