// Draws the page's figures, and writes the names of a figure's points where they cover nothing.

const LABEL_FONT = {family: "system-ui, sans-serif", size: 11};
const LABEL_HEIGHT_PX = 14;
const MARK_RADIUS_PX = 6;
const REACHES_PX = [9, 22, 40, 64, 92, 124];  // from a point to its name
const CROWD_RADIUS_PX = 18, CROWDED_REACH_PX = 64;
// In degrees, the most nearly level first.
const DIRECTIONS = [0, 15, 30, 45, 60, 75, 90].flatMap(up => [-up, up, 180 + up, 180 - up]);

const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const around = (x, y, across, down) =>
  ({left: x - across, right: x + across, top: y - down, bottom: y + down});

// The dots of a line from a point to its name, but for those inside the point's own mark.
function lineFrom(x, y, dx, dy, reach) {
  const dots = [];
  for (let along = MARK_RADIUS_PX + 2; along < reach - 2; along += 4) {
    dots.push(around(x + dx * along, y + dy * along, 1, 1));
  }
  return dots;
}

// Names come most important first, and one that finds no free place is left to the hover label.
function placedNames(plot, names) {
  const frame = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const share = (value, [low, high]) => (value - low) / (high - low);
  const spots = names.map(name => ({
    name,
    x: frame.left + frame.width * share(name.x, plot.layout.xaxis.range),
    y: frame.bottom - frame.height * share(name.y, plot.layout.yaxis.range),
  }));
  const boxes = selector =>
    [...plot.querySelectorAll(selector)].map(element => element.getBoundingClientRect());
  const marks = boxes(".scatterlayer .point"), texts = boxes(".annotation-text-g"), lines = [];
  const pen = document.createElement("canvas").getContext("2d");
  pen.font = `${LABEL_FONT.size}px ${LABEL_FONT.family}`;

  function placed({name, x, y}) {
    const halfWidth = pen.measureText(name.plain).width / 2 + 3, halfHeight = LABEL_HEIGHT_PX / 2 + 1;
    // A name close to a crowd would hem its neighbours in, so a crowd's names fan out.
    const near = marks.filter(mark => overlap(mark, around(x, y, CROWD_RADIUS_PX, CROWD_RADIUS_PX)));
    const far = REACHES_PX.filter(reach => reach >= CROWDED_REACH_PX);
    for (const reach of near.length > 3 ? [...far, ...REACHES_PX] : REACHES_PX) {
      for (const degrees of DIRECTIONS) {
        const dx = Math.cos(degrees * Math.PI / 180), dy = Math.sin(degrees * Math.PI / 180);
        const side = Math.abs(dx) < 0.1 ? 0 : Math.sign(dx), level = side ? 0 : Math.sign(dy);
        const box = around(
          x + dx * reach + side * halfWidth, y + dy * reach + level * halfHeight,
          halfWidth, halfHeight,
        );
        const line = lineFrom(x, y, dx, dy, reach);
        const isInside = box.left >= frame.left && box.right <= frame.right
          && box.top >= frame.top && box.bottom <= frame.bottom;
        if (!isInside || [...marks, ...texts, ...lines].some(other => overlap(box, other))
            || line.some(dot => texts.some(text => overlap(dot, text)))) continue;
        texts.push(box);
        lines.push(...line);
        return [{
          text: name.text, x: name.x, y: name.y, ax: dx * reach, ay: dy * reach,
          xanchor: ["right", "center", "left"][side + 1],
          yanchor: ["bottom", "middle", "top"][level + 1],
          font: {...LABEL_FONT, color: name.colour}, borderpad: 0, standoff: MARK_RADIUS_PX - 1,
          arrowhead: 0, arrowwidth: 0.7, arrowcolor: name.colour, name: "point",
          bgcolor: "rgba(255, 255, 255, 0.8)",
        }];
      }
    }
    return [];
  }

  const isShown = ({x, y}) => overlap(around(x, y, 0, 0), frame);
  return spots.filter(isShown).flatMap(placed);
}

// A zoom or a new width moves the points, so their names are placed again.
async function keepNamed(plot, names) {
  const fixed = [...plot.layout.annotations];
  let placedFor = "";
  async function rename() {
    const view = JSON.stringify([plot.clientWidth, plot.layout.xaxis.range, plot.layout.yaxis.range]);
    if (view === placedFor) return;
    placedFor = view;
    await Plotly.relayout(plot, {annotations: fixed});
    await Plotly.relayout(plot, {annotations: [...fixed, ...placedNames(plot, names)]});
    plot.dataset.namedAt = plot.clientWidth;
  }
  await rename();
  plot.on("plotly_relayout", rename);
}

(async () => {
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
  };
  const shared = {
    font: {family: "system-ui, sans-serif", size: 12, color: "#1f2933"},
    hovermode: "closest",
    hoverlabel: {align: "left", bgcolor: "#fff", font: {color: "#1f2933"}},
  };
  const figures = JSON.parse(document.getElementById("figures").textContent);
  for (const [index, figure] of figures.entries()) {
    const plot = await Plotly.newPlot(
      "figure" + index, figure.data, {...shared, ...figure.layout}, {...config, ...figure.config},
    );
    if (figure.names) await keepNamed(plot, figure.names);
    await new Promise(resume => setTimeout(resume));  // the page scrolls while the rest is drawn
  }
  document.body.dataset.drawn = figures.length;
})();
