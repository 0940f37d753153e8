import { createTheme, MantineProvider } from "@mantine/core";
import "@mantine/core/styles.css";
import { MutationCache, QueryCache, QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { ApiError } from "./api/client";
import { LoggedIn } from "./Login";
import { remember } from "./lib/url";
import "./style.css";

const theme = createTheme({ primaryColor: "blue", primaryShade: { light: 8, dark: 8 }, defaultRadius: "sm" });

/** A session has ended, or its token was changed. */
function onError(error: Error): void {
  if (error instanceof ApiError && error.status === 401) void queries.invalidateQueries({ queryKey: ["login"] });
}

const queries = new QueryClient({
  queryCache: new QueryCache({ onError }),
  mutationCache: new MutationCache({ onError }),
  defaultOptions: {
    // A failed query is shown with a button to try again, and a flame graph is too dear to ask for twice.
    // The server may be on this machine, so being offline is no reason to wait.
    queries: { retry: false, refetchOnWindowFocus: false, gcTime: 120_000, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
});

// Back returns to a view as it was, but a reload asks for the newest data.
if ((performance.getEntriesByType("navigation")[0] as PerformanceNavigationTiming)?.type === "reload") remember(null);

createRoot(document.getElementById("root") as HTMLElement).render(
  <MantineProvider theme={theme} defaultColorScheme="auto">
    <QueryClientProvider client={queries}>
      <LoggedIn>
        <App />
      </LoggedIn>
    </QueryClientProvider>
  </MantineProvider>,
);
