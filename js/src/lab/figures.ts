// The widget libraries are large, so they load when the first chart is drawn and not when Jupyter starts.

import type { FigureManager } from "../panel";

let loading: Promise<FigureManager> | undefined;

function load(): Promise<FigureManager> {
  loading ??= import("./manager").then(({ PageManager }) => new PageManager());
  return loading;
}

export const manager: FigureManager = {
  new_model: async (options, state) => (await load()).new_model(options, state),
  create_view: async (model) => (await load()).create_view(model),
  get_model: async (id) => (await load()).get_model(id),
  loadClass: async (name, module, version) => (await load()).loadClass(name, module, version),
};
