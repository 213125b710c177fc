// A widget manager with no kernel. The installed extensions of ipywidgets and bqplot supply its classes.

import { ManagerBase } from "@jupyter-widgets/base-manager";

const MODULES: Record<string, () => Promise<unknown>> = {
  "@jupyter-widgets/base": () => import("@jupyter-widgets/base"),
  bqplot: () => import("bqplot"),
  bqscales: () => import("bqscales"),
};

export class PageManager extends ManagerBase {
  async loadClass(className: string, moduleName: string, _version: string): Promise<never> {
    const module = (await MODULES[moduleName]?.()) as Record<string, never>;
    return module[className] as never;
  }

  protected _create_comm(): Promise<never> {
    return Promise.reject(new Error("These widgets have no kernel."));
  }

  protected async _get_comm_info(): Promise<object> {
    return {};
  }
}
